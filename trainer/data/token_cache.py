"""Read and tokenise files once; afterwards their rows are arrays mapped from the cache."""

from __future__ import annotations

import dataclasses
import functools
import hashlib
import itertools
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import tokenizers

from trainer import console
from trainer.data import arrays, hashes, sources
from trainer.data.ragged import Arrays, Ragged
from trainer.data.rows import Findings, Row, RowSchema, batches, read_rows
from trainer.data.settings import ReadSettings
from trainer.data.sources import Source
from trainer.data.split import Split
from trainer.errors import UsageError
from trainer.text.tokenizer import Measured, Tokenizer
from trainer.text.vocabulary import Vocabulary

_BATCH_ROWS = 4096
_BATCH_CHARACTERS = 500_000
_SLOW_BYTES = 20_000_000


class CacheSchema(RowSchema, Protocol):
    """The part of `schema.Schema` that the cache needs. Its `repr` is part of the cache's key."""

    def tokenizer(
        self, vocabulary: Vocabulary, max_length: int, window_overlap: int | None
    ) -> Tokenizer: ...

    def arrays(self, rows: Sequence[Row], tokenizer: Any) -> Arrays: ...


def load(
    files: Sequence[Source],
    read: ReadSettings,
    schema: CacheSchema,
    vocabulary: Vocabulary,
    max_length: int,
    window_overlap: int | None,
) -> Split:
    """The rows as the files have them, before `Schema.split` views them as a model does."""
    fingerprint = sources.fingerprint(files)
    paths, extent = tuple(source.name for source in files), (max_length, window_overlap)

    def fill(appender: arrays.Appender) -> dict[str, Any]:
        tokenizer, findings = schema.tokenizer(vocabulary, *extent), Findings()
        if sum(source.local.stat().st_size for source in files) > _SLOW_BYTES:
            console.say(f"Reading and tokenising {sources.describe(files)}, once…", any_rank=True)

        def store(rows: list[Row]) -> None:
            appender.append(_of_rows(rows) | schema.arrays(rows, tokenizer))

        appender.append(_of_rows([]))
        rows = batches(read_rows(files, read, schema, findings), _BATCH_ROWS, _BATCH_CHARACTERS)
        with ThreadPoolExecutor(1) as pool:  # One batch is tokenised while the next is read.
            started = (pool.submit(store, batch) for batch in rows)
            for earlier, _ in itertools.pairwise(itertools.chain(started, [None])):
                assert earlier is not None
                earlier.result()
        sources.check_unchanged(files, fingerprint)
        return dataclasses.asdict(findings)

    settings = (_code_version(type(schema)), fingerprint, read, schema, vocabulary, *extent)
    found, metadata = arrays.cached(hashlib.sha256(ascii(settings).encode()).hexdigest()[:32], fill)
    findings = Findings(**metadata)
    split = Split(found, paths, findings, fingerprint)
    if not len(split) and not findings.unlabelled:
        skipped = findings.listing(paths)
        advice = f"All were skipped:{skipped}" if skipped else "Check how the file was saved."
        raise UsageError(f"{sources.describe(files)} has no rows. {advice}")
    findings.say_layouts(paths)
    if len(split) and not len(found["text"].values):
        raise UsageError(f"every text of {sources.describe(files)} is empty. Check --text-column.")
    findings.say_warnings(paths)
    return split


def of_tokens(measured: Measured, vocabulary: Vocabulary) -> Arrays:
    """The arrays from which `Split.take` makes the same tokens again."""
    tokens, id_type = measured.tokens, np.min_scalar_type(len(vocabulary.pieces))
    found = {
        "id": Ragged.of(tokens.ids.astype(id_type), tokens.row_lengths),
        "type": Ragged.of(tokens.types.astype(np.uint8), tokens.row_lengths),
        "length": Ragged.of(tokens.lengths.astype(np.int32), tokens.windows),
        "windows": tokens.windows.astype(np.int32),
        "full_length": measured.full_lengths.astype(np.int32),
        "truncated": measured.truncated,
    }
    if words := tokens.words:
        found["word_place"] = Ragged.of(words.places.astype(np.int32), words.counts)
        found["word_feature"] = Ragged.of(words.features.astype(np.int32), words.counts)
    return found


def _of_rows(rows: Sequence[Row]) -> Arrays:
    exact = np.array([hashes.exact(row.text, row.pair) for row in rows], np.uint64)
    pair_starts = np.array([-1 if r.pair is None else len(r.text.encode()) for r in rows], np.int32)
    groups = {name: hashes.exact(name) >> 1 for name in {row.group for row in rows} if name}
    return {
        "text": Ragged.of_bytes([(row.text + (row.pair or "")).encode() for row in rows]),
        "pair_start": pair_starts,  # in bytes
        "paired": pair_starts >= 0,
        "row_hash": exact,
        "text_hash": exact,  # A task may know a row by less than all of its text.
        "folded_hash": np.array([hashes.folded(row.text, row.pair) for row in rows], np.uint64),
        "group": np.array([groups.get(row.group or "", -1) for row in rows], np.int64),
        "origin": np.array([(row.file, row.line, row.item) for row in rows], int).reshape(-1, 3),
        "label": Ragged.of_names([row.labels for row in rows]),
    }


@functools.cache
def _code_version(schema: type) -> str:
    """Any change to the readers or the schema makes a new cache, with no version to forget."""
    packages = (Path(__file__).parents[1] / name for name in ("data", "text"))
    paths = {path for package in packages for path in package.rglob("*.py")}
    for module in (sys.modules[each.__module__] for each in schema.__mro__):
        if file := getattr(module, "__file__", None):
            paths.update(Path(file).parent.glob("*.py") if module.__package__ else [Path(file)])
    code = [path.read_bytes() for path in sorted(paths)]
    return f"{tokenizers.__version__} {hashlib.sha256(b''.join(code)).hexdigest()}"
