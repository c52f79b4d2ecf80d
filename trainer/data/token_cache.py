"""Read and tokenise files once; afterwards their rows are arrays mapped from the cache."""

from __future__ import annotations

import dataclasses
import functools
import hashlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import tokenizers

from trainer import console
from trainer.data import arrays, hashes, sources, word_cache
from trainer.data.labels import Labelling
from trainer.data.rows import Findings, Row, batches, read_rows
from trainer.data.settings import ReadSettings
from trainer.data.sources import Source
from trainer.data.tagging import Tagging
from trainer.errors import UsageError
from trainer.text.tokenizer import Measured, Tokenizer
from trainer.text.tokens import starts
from trainer.text.vocabulary import Vocabulary
from trainer.text.word_tokenizer import WordTokenizer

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
    "value": "<f4",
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
    tagging: Tagging | None = None  # the columns of tagged sentences, as these files have them

    def __len__(self) -> int:
        return len(self.arrays["line"])


def load(
    files: Sequence[Source],
    read: ReadSettings,
    labelling: Labelling,
    vocabulary: Vocabulary,
    max_length: int,
    window_overlap: int | None,
) -> Stored:
    fingerprint = sources.fingerprint(files)
    paths, extent = tuple(source.name for source in files), (max_length, window_overlap)

    def fill(writer: arrays.Writer) -> dict[str, Any]:
        tokenizer = (WordTokenizer if labelling.by_word else Tokenizer)(vocabulary, *extent)
        if sum(source.local.stat().st_size for source in files) > _SLOW_BYTES:
            console.say(f"Reading and tokenising {sources.describe(files)}, once…", any_rank=True)
        findings = Findings()
        rows = batches(read_rows(files, read, labelling, findings), _BATCH_ROWS, _BATCH_SIZE)
        if isinstance(tokenizer, WordTokenizer):
            words = word_cache.WordWriter(writer, tokenizer, _token_writer(writer))
            labels = _write_rows(writer, map(words.write, rows))
            notes = {"tagging": dataclasses.asdict(words.found())}
        else:
            labels, notes = _write_rows(writer, rows), {}
            _write_tokens(writer, tokenizer)  # Only now, so that a bad row is reported at once.
        sources.check_unchanged(files, fingerprint)
        declared = [*labels, *findings.declared]
        return notes | {"labels": declared, "findings": dataclasses.asdict(findings)}

    settings = (read, labelling, vocabulary, *extent)
    key = hashlib.sha256(ascii((_code_version(), fingerprint, settings)).encode()).hexdigest()
    types = _TYPES | ({"id": "<i4"} if len(vocabulary.pieces) > 1 << 16 else {})
    types |= word_cache.TYPES if labelling.by_word else {}
    found, notes = arrays.cached(key[:32], types, fill)
    labels = tuple(dict.fromkeys(notes["labels"]))
    tagging = Tagging.from_json(notes["tagging"]) if labelling.by_word else None
    stored = Stored(found, labels, paths, Findings(**notes["findings"]), fingerprint, tagging)
    if not len(stored):
        skipped = stored.findings.listing(paths)
        advice = f"All were skipped:{skipped}" if skipped else "Check how the file was saved."
        raise UsageError(f"{sources.describe(files)} has no rows. {advice}")
    stored.findings.say_layouts(paths)
    if not found["text_bounds"][-1]:
        raise UsageError(f"every text of {sources.describe(files)} is empty. Check --text-column.")
    stored.findings.say_skipped(paths)
    return stored


@functools.cache
def _code_version() -> str:
    """Any change to the readers makes a new cache, with no version number to forget."""
    packages = (Path(__file__).parents[1] / name for name in ("data", "text"))
    code = [path.read_bytes() for package in packages for path in sorted(package.rglob("*.py"))]
    return f"{tokenizers.__version__} {hashlib.sha256(b''.join(code)).hexdigest()}"


def _write_rows(writer: arrays.Writer, rows: Iterator[list[Row]]) -> list[str]:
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
            value=[row.value for row in batch],
        )
    return list(places)


def _write_tokens(writer: arrays.Writer, tokenizer: Tokenizer) -> None:
    bounds, paired = writer.written("text_bounds"), writer.written("paired")
    write = _token_writer(writer)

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
            write(current.result())


def _token_writer(writer: arrays.Writer) -> Callable[[Measured], None]:
    token_bounds = arrays.Bounds(writer, "token_bounds")
    sequence_bounds = arrays.Bounds(writer, "sequence_bounds")

    def write(measured: Measured) -> None:
        tokens = measured.tokens
        token_bounds.extend(tokens.lengths)
        sequence_bounds.extend(tokens.windows)
        writer.append(
            id=tokens.ids,
            second_length=np.add.reduceat(tokens.types, starts(tokens.lengths)),
            full_length=measured.full_lengths,
            truncated=measured.truncated,
        )

    return write


def portions(bounds: np.ndarray, size: int) -> Iterator[slice]:
    """Runs of items that together are about `size` long."""
    start = 0
    while start < len(bounds) - 1:
        near = bounds[start : start + 4 * _BATCH_ROWS + 1]
        stop = start + max(1, int(np.searchsorted(near, near[0] + size, "right")) - 1)
        yield slice(start, stop)
        start = stop
