"""The way of a row through `predict` and `embed`.

Each rank takes its own parts of the input. Reading, tokenising, the model, encoding and storing
each have a thread, and pass chunks of rows on.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from trainer import console, overlap
from trainer.data.rows import Row
from trainer.data.schema import Schema
from trainer.data.stream import Part, Stream
from trainer.distributed import parts
from trainer.distributed.ranks import Ranks
from trainer.inference import forward, saved, scoring
from trainer.inference.predictor import Predictor
from trainer.machine.device import Device
from trainer.progress import Report, part_progress, row_progress
from trainer.serving import destination, identity
from trainer.serving.output.base import Format
from trainer.serving.output.block import Block, Line
from trainer.serving.settings import WritingSettings
from trainer.serving.spool import Spool
from trainer.text.tokenizer import Batch, Tokenizer, warn_of_cuts

_BYTES_IN_A_ROW = 200  # a guess, where the rows have not been counted


@dataclass(frozen=True)
class Work:
    model: saved.Saved
    output: str  # of the predictor
    tokenizer: Tokenizer
    schema: Schema
    records: Callable[[Predictor, np.ndarray, list[Row]], Sequence[Line]]  # from its outputs
    form: Format
    counted: Callable[[int], str]  # so many records, in words
    options: Any = None  # of the task


def run(
    settings: WritingSettings, work: Work, ranks: Ranks, device: Device, report: Report
) -> None:
    stream = Stream(settings.read, work.schema, settings.keep_columns)
    inputs = ranks.from_first(lambda: stream.cut(settings.data))
    out: destination.File | destination.Folder
    showing: Callable[..., Any]
    with ExitStack() as stack:
        if settings.in_parts:
            snapshot = ranks.on_first(lambda: saved.read_snapshot(work.model))
            same = identity.of(settings, work.model, snapshot, inputs, ranks)
            out = destination.Folder(settings, work.form, ranks, inputs, same)
            if done := len(inputs) - len(out.missing):
                console.say(f"{settings.output} has {done:,} of {len(inputs):,} parts already.")
            chunks = stream.chunks([inputs[number] for number in out.mine], forward.ROWS_AT_ONCE)
            size = sum(piece.size for number in out.missing for piece in inputs[number])
            rows = size // _BYTES_IN_A_ROW
            showing = partial(part_progress, len(inputs), done, report)
        else:
            spool = stack.enter_context(closing(Spool(f"the rows of {settings.data}")))
            rows = _read_first(stream, inputs, spool, settings.data, work.form, ranks)
            out = destination.File(settings, work.form, ranks, stack.enter_context(ExitStack()))
            snapshot, chunks, showing = None, iter(spool), partial(row_progress, rows)
        given = settings.machine, settings.batch_size, work.options, snapshot, rows
        predictor = Predictor(work.model, [work.output], ranks, device, *given)
        del snapshot, given  # The weights are on the device.
        with (
            overlap.taking_short_turns(),
            showing(predictor.compile_seconds) as show,
            closing(_steps(chunks, work, predictor, out)) as steps,
        ):
            total = parts.run(ranks, steps, lambda sums: show(*sums[: 1 + settings.in_parts]))
        for found in ranks.gather(stream.found):
            stream.found |= found
        ranks.on_first(lambda: stream.say_warnings(inputs))
        out.finish()
    rows, _, truncated = total + np.zeros(3, int)
    warn_of_cuts(truncated, rows, work.tokenizer)
    console.say(f"Wrote {work.counted(rows)} to {settings.output}")


def _read_first(
    stream: Stream, inputs: list[Part], spool: Spool, data: str, form: Format, ranks: Ranks
) -> int:
    """One file cannot keep finished work, so a bad row has to be found before the model runs."""

    def read() -> int:
        mine, count = parts.share(inputs, ranks), 0
        for rows in stream.chunks(mine, forward.ROWS_AT_ONCE):
            spool.add(rows)
            count += len(rows)
        return count

    def check() -> None:
        rows = itertools.chain.from_iterable(spool)
        for number, row in enumerate(rows, 1 + sum(counts[: ranks.rank])):
            form.check(row.cells or {}, number, data)

    counts = ranks.gather(ranks.together(read))
    if form.HAS_LIMITS:
        ranks.together(check)
    return sum(counts)


def _steps(
    chunks: Iterator[list[Row]],
    work: Work,
    predictor: Predictor,
    out: destination.File | destination.Folder,
) -> Generator[np.ndarray, None, None]:
    """For each chunk, how many rows and parts it completes, and how many of its rows were cut."""
    said: set[str] = set()

    def tokenise(rows: list[Row]) -> tuple[list[Row], Batch | None]:
        return rows, work.tokenizer.batch(rows) if rows else None

    def encode(rows: list[Row], batch: Batch, outputs: np.ndarray) -> None:
        block = Block(work.records(predictor, scoring.finite(outputs), batch.rows), rows)
        add(work.form.encode(block))
        if new := [f"{name} as {own}" for name, own in block.renamed.items() if name not in said]:
            said.update(block.renamed)
            more = f", and {len(new) - 3:,} more in the same way" * (len(new) > 3)
            console.say(f"Keeping the input's {', '.join(new[:3])}{more}.")

    with (
        out.writing() as add,
        overlap.behind() as start,
        closing(overlap.ahead(chunks, 4)) as read,
        closing(overlap.ahead(map(tokenise, read), 1)) as tokenised,
    ):
        for rows, batch in tokenised:
            if batch is None:
                start(partial(add, None))
            else:
                start(partial(encode, rows, batch, predictor.run_local(work.output, batch.tokens)))
            yield np.array([len(rows), not rows, batch.truncated if batch else 0])
