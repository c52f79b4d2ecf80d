"""Read and tokenise files once; afterwards their rows are arrays mapped from the cache."""

from __future__ import annotations

import dataclasses
import functools
import hashlib
import os
import shutil
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Protocol, cast

import numpy as np
import tokenizers
from filelock import FileLock, Timeout

from trainer import console
from trainer.cache import cache_folder
from trainer.data import hashes, prepared, scratch, shards, sources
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
_UNUSED_SECONDS = 30 * 24 * 3600
_SHARD = "rows" + shards.SUFFIX


class CacheSchema(RowSchema, Protocol):
    """The part of `schema.Schema` that the cache needs. Its `repr` is part of the cache's key."""

    def tokenizer(
        self, vocabulary: Vocabulary, max_length: int, window_overlap: int | None
    ) -> Tokenizer: ...

    def arrays(self, rows: Sequence[Row], tokenizer: Any) -> Arrays: ...


def load(
    files: Sequence[Source | prepared.Input],
    read: ReadSettings,
    schema: CacheSchema,
    vocabulary: Vocabulary,
    max_length: int,
    window_overlap: int | None,
) -> Split:
    """The rows as the files have them, before `Schema.split` views them as a model does."""
    if isinstance(files[0], prepared.Input):
        split = files[0].rows(vocabulary, max_length, window_overlap)
    else:
        split = _cached(
            cast(list[Source], files), read, schema, vocabulary, max_length, window_overlap
        )
    findings, paths = split.findings, split.paths
    name = paths[0] + f" and {len(paths) - 1:,} more" * (len(paths) > 1)
    if not len(split) and not findings.unlabelled:
        skipped = findings.listing(paths)
        advice = f"All were skipped:{skipped}" if skipped else "Check how the file was saved."
        raise UsageError(f"{name} has no rows. {advice}")
    findings.say_layouts(paths)
    if len(split) and not len(split.arrays["text"].values):
        raise UsageError(f"every text of {name} is empty. Check --text-column.")
    findings.say_warnings(paths)
    return split


def tokenised(rows: Iterator[Row], schema: CacheSchema, tokenizer: Tokenizer) -> shards.Writer:
    """All rows are read first, so that a bad one late in a file is reported without delay."""
    writer = shards.Writer()
    writer.append(_of_rows([]))
    by_field = (
        [*zip(*batch, strict=True)] for batch in batches(rows, _BATCH_ROWS, _BATCH_CHARACTERS)
    )
    for fields in scratch.drained(by_field):
        batch = list(map(Row._make, zip(*fields, strict=True)))
        writer.append(_of_rows(batch) | schema.arrays(batch, tokenizer))
    return writer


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


def _cached(
    files: Sequence[Source],
    read: ReadSettings,
    schema: CacheSchema,
    vocabulary: Vocabulary,
    max_length: int,
    window_overlap: int | None,
) -> Split:
    fingerprint, extent = sources.fingerprint(files), (max_length, window_overlap)

    def write(path: Path) -> None:
        tokenizer, findings = schema.tokenizer(vocabulary, *extent), Findings()
        if sum(source.local.stat().st_size for source in files) > _SLOW_BYTES:
            console.say(f"Reading and tokenising {sources.describe(files)}, once…", any_rank=True)
        writer = tokenised(read_rows(files, read, schema, findings), schema, tokenizer)
        sources.check_unchanged(files, fingerprint)
        writer.store(str(path), dataclasses.asdict(findings))

    settings = (_code_version(type(schema)), fingerprint, read, schema, vocabulary, *extent)
    arrays, findings = _entry(hashlib.sha256(ascii(settings).encode()).hexdigest()[:32], write)
    return Split(arrays, tuple(file.name for file in files), Findings(**findings), fingerprint)


def _entry(key: str, write: Callable[[Path], None]) -> tuple[Arrays, Any]:
    """A shard that one rank of a machine writes and all map. A killed one's lock is freed."""
    home = cache_folder("tokens")
    folder, partial = home / key, home / f"{key}.partial"

    def opened() -> tuple[Arrays, Any]:
        shard = shards.Shard(str(folder / _SHARD))
        with suppress(OSError):
            os.utime(folder)
        return shard.mapped(), shard.metadata

    with suppress(UsageError):  # It is absent or damaged.
        return opened()
    with scratch.filling(home), FileLock(home / f"{key}.lock"):
        with suppress(UsageError):
            return opened()
        _drop_stale(home)
        try:
            for old in (folder, partial):
                shutil.rmtree(old, ignore_errors=True)
            partial.mkdir(mode=0o700)  # It holds the texts.
            write(partial / _SHARD)
            partial.rename(folder)
        finally:
            shutil.rmtree(partial, ignore_errors=True)
        return opened()


def _drop_stale(home: Path) -> None:
    """Remove what killed builders left, and what nobody has opened for a month."""
    for folder in home.iterdir():
        with suppress(OSError, Timeout):
            unused = time.time() - folder.stat().st_mtime > _UNUSED_SECONDS
            if folder.is_dir() and (unused or folder.suffix == ".partial"):
                with FileLock(home / f"{folder.stem}.lock", timeout=0):
                    shutil.rmtree(folder)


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
