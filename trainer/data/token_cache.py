"""Read and tokenise files once; afterwards their rows are arrays mapped from the cache."""

from __future__ import annotations

import dataclasses
import functools
import hashlib
import itertools
import sys
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Protocol

import numpy as np
import tokenizers

from trainer import console
from trainer.data import arrays, hashes, sources
from trainer.data.rows import Findings, Row, RowSchema, batches, read_rows
from trainer.data.settings import ReadSettings
from trainer.data.sources import Source
from trainer.errors import UsageError
from trainer.text.tokenizer import Measured, Tokenizer
from trainer.text.tokens import starts
from trainer.text.vocabulary import Vocabulary

# An array named `…_bounds` starts with 0, and item i of what it bounds is [bounds[i], bounds[i+1]).
_TYPES = {
    "text": "u1",  # UTF-8
    "text_bounds": "<i8",  # two items for each row: its text and its pair
    "paired": "?",
    "text_hash": "<u8",
    "folded_hash": "<u8",
    "group": "<i8",  # a hash of the group's name, or below 0 for a row on its own
    "file": "<u4",
    "line": "<i8",
    "item": "<u4",
    "label": "<i4",  # places in `Stored.labels`
    "label_bounds": "<i8",
    "id": "<u2",  # "<i4" for a larger vocabulary
    "second_length": "<i4",  # of each sequence: the tokens of type 1, which end it
    "token_bounds": "<i8",  # of each sequence
    "sequence_bounds": "<i8",  # of each row
    "full_length": "<i4",
    "truncated": "?",
}
_BATCH_ROWS = 4096
_BATCH_SIZE = 500_000  # characters or bytes
_SLOW_BYTES = 20_000_000


@dataclass(frozen=True)
class Stored:
    """The rows of one path."""

    arrays: arrays.Arrays
    labels: tuple[str, ...]  # those that the files name
    paths: tuple[str, ...]
    findings: Findings
    fingerprint: str
    details: Any = None  # what `CacheWriter.finish` returned, after a trip through JSON

    def __len__(self) -> int:
        return len(self.arrays["line"])


class CacheWriter:
    """Writes the tokens of rows to the cache. A subclass also writes its schema's own arrays."""

    def __init__(self, writer: arrays.Writer, tokenizer: Tokenizer) -> None:
        self.writer, self.tokenizer = writer, tokenizer
        self._token_bounds = arrays.Bounds(writer, "token_bounds")
        self._sequence_bounds = arrays.Bounds(writer, "sequence_bounds")

    def add(self, rows: list[Row]) -> None:
        """Called with each batch of rows, in order."""

    def finish(self) -> Any:
        """Tokenise the texts: only now, so that a bad row is reported without delay."""
        for measured in _tokenised(self.writer, self.tokenizer):
            self.write_tokens(measured)

    def write_tokens(self, measured: Measured) -> None:
        tokens = measured.tokens
        self._token_bounds.extend(tokens.lengths)
        self._sequence_bounds.extend(tokens.windows)
        self.writer.append(
            id=tokens.ids,
            second_length=np.add.reduceat(tokens.types, starts(tokens.lengths)),
            full_length=measured.full_lengths,
            truncated=measured.truncated,
        )


class CacheSchema(RowSchema, Protocol):
    """The part of `schema.Schema` that the cache needs. Its `repr` is part of the cache's key."""

    ARRAYS: ClassVar[Mapping[str, str]]
    WRITER: ClassVar[type[CacheWriter]]

    def tokenizer(
        self, vocabulary: Vocabulary, max_length: int, window_overlap: int | None
    ) -> Tokenizer: ...


def load(
    files: Sequence[Source],
    read: ReadSettings,
    schema: CacheSchema,
    vocabulary: Vocabulary,
    max_length: int,
    window_overlap: int | None,
) -> Stored:
    fingerprint = sources.fingerprint(files)
    paths, extent = tuple(source.name for source in files), (max_length, window_overlap)

    def fill(writer: arrays.Writer) -> dict[str, Any]:
        cache = schema.WRITER(writer, schema.tokenizer(vocabulary, *extent))
        if sum(source.local.stat().st_size for source in files) > _SLOW_BYTES:
            console.say(f"Reading and tokenising {sources.describe(files)}, once…", any_rank=True)
        findings = Findings()
        rows = batches(read_rows(files, read, schema, findings), _BATCH_ROWS, _BATCH_SIZE)
        labels = [*_write_rows(cache, rows), *findings.declared]
        details = cache.finish()
        sources.check_unchanged(files, fingerprint)
        return {"labels": labels, "findings": dataclasses.asdict(findings), "details": details}

    settings = (_code_version(type(schema)), fingerprint, read, schema, vocabulary, *extent)
    key = hashlib.sha256(ascii(settings).encode()).hexdigest()
    types = _TYPES | ({"id": "<i4"} if len(vocabulary.pieces) > 1 << 16 else {})
    found, metadata = arrays.cached(key[:32], {**types, **schema.ARRAYS}, fill)
    labels, findings = tuple(dict.fromkeys(metadata["labels"])), Findings(**metadata["findings"])
    stored = Stored(found, labels, paths, findings, fingerprint, metadata["details"])
    if not len(stored) and not findings.unlabelled:
        skipped = stored.findings.listing(paths)
        advice = f"All were skipped:{skipped}" if skipped else "Check how the file was saved."
        raise UsageError(f"{sources.describe(files)} has no rows. {advice}")
    stored.findings.say_layouts(paths)
    if len(stored) and not found["text_bounds"][-1]:
        raise UsageError(f"every text of {sources.describe(files)} is empty. Check --text-column.")
    stored.findings.say_warnings(paths)
    return stored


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


def _write_rows(cache: CacheWriter, rows: Iterator[list[Row]]) -> list[str]:
    writer = cache.writer
    places: dict[str, int] = {}
    text_bounds, label_bounds = (
        arrays.Bounds(writer, "text_bounds"),
        arrays.Bounds(writer, "label_bounds"),
    )
    alone = itertools.count(-1, -1)
    for batch in rows:
        texts = [text.encode() for row in batch for text in (row.text, row.pair or "")]
        text_bounds.extend([len(text) for text in texts])
        label_bounds.extend([len(row.labels) for row in batch])
        writer.append(
            text=np.frombuffer(b"".join(texts), np.uint8),
            paired=[row.pair is not None for row in batch],
            text_hash=[hashes.exact(row.text, row.pair) for row in batch],
            folded_hash=[hashes.folded(row.text, row.pair) for row in batch],
            group=[hashes.exact(row.group) >> 1 if row.group else next(alone) for row in batch],
            file=[row.file for row in batch],
            line=[row.line for row in batch],
            item=[row.item for row in batch],
            label=[places.setdefault(name, len(places)) for row in batch for name in row.labels],
        )
        cache.add(batch)
    return list(places)


def _tokenised(writer: arrays.Writer, tokenizer: Tokenizer) -> Iterator[Measured]:
    bounds, paired = writer.written("text_bounds"), writer.written("paired")

    def measure(rows: slice) -> Measured:
        edges = bounds[2 * rows.start : 2 * rows.stop + 1]
        text = writer.written("text", edges[0], edges[-1] - edges[0]).tobytes()
        texts = [text[a:b].decode() for a, b in itertools.pairwise((edges - edges[0]).tolist())]
        pairs = [pair if has else None for pair, has in zip(texts[1::2], paired[rows], strict=True)]
        return tokenizer.measure(texts[::2], pairs)

    # Two batches are under way, so that the cores tokenise one while Python lays out the other.
    with ThreadPoolExecutor(2) as pool:
        started = (pool.submit(measure, rows) for rows in portions(bounds[::2], _BATCH_SIZE))
        for current, _ in itertools.pairwise(itertools.chain(started, [None])):
            assert current is not None
            yield current.result()


def portions(bounds: np.ndarray, size: int) -> Iterator[slice]:
    """Runs of items that together are about `size` long."""
    start = 0
    while start < len(bounds) - 1:
        near = bounds[start : start + 4 * _BATCH_ROWS + 1]
        stop = start + max(1, int(np.searchsorted(near, near[0] + size, "right")) - 1)
        yield slice(start, stop)
        start = stop
