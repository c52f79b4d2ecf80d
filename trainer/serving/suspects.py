"""`trainer suspects`: the rows of a file, those whose label is most likely wrong first."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np

from trainer import console
from trainer.data import sources
from trainer.data.rows import Findings, Row, read_rows
from trainer.data.split import Split
from trainer.distributed.ranks import Ranks
from trainer.machine.device import Device
from trainer.progress import row_progress
from trainer.serving import destination, output
from trainer.serving.evaluate import load, read_labeller
from trainer.serving.settings import SuspectsSettings
from trainer.tasks import row_blocks

Record = dict[str, Any]


def suspects(settings: SuspectsSettings, ranks: Ranks, device: Device) -> None:
    ranks.together(lambda: output.format_for(settings.output))
    inputs = ranks.on_first(lambda: destination.check_file(settings)) or []
    files = ranks.on_first(lambda: sources.find(settings.data, "test")) or []
    model = ranks.from_first(lambda: read_labeller(settings.model, "suspects"))
    predictor, task, split, seen_texts = load(model, settings, ranks, device)
    trained_on = ranks.from_first(lambda: not seen_texts or bool(seen_texts.seen(split).any()))
    if trained_on:
        console.say(
            "A model learns some wrong labels by heart. So, for up to 1,000 labels, a linear model "
            "that has not seen the row gives a second opinion."
        )
    # In parts whose outputs scoring keeps exact. Each is a sample of the whole file.
    most = max(row_blocks.MOST_CELLS_IN_FP32 // len(split.labels), 1)
    order = split.folded_hashes.argsort(kind="stable")
    found: dict[int, Record] = {}
    with row_progress(len(split), predictor.compile_seconds) as advance:
        done = 0

        def advance_part(rows: int) -> None:
            advance(done + rows)

        for rows in np.array_split(order, math.ceil(len(split) / most)):
            part = split.subset(rows)
            outputs = predictor.run_split(part, advance_part)
            judged = ranks.on_first(partial(task.scorer.suspects, outputs, part, trained_on))
            found |= zip(rows.tolist(), judged or (), strict=False)
            done += len(rows)
    every = read_rows(files, settings.read, model.schema.unlabelled(), Findings(), keep_empty=True)
    records = _records(every, split, found)
    ranks.on_first(lambda: output.write(settings.output, records, inputs))
    others = sum(record["suggested"] != record["label"] for record in found.values())
    console.say(
        f"Wrote {console.count(len(split), 'row')} to {settings.output}, the most doubtful first. "
        f"Another label is suggested for {others:,}."
    )


def _records(every: Iterable[Row], split: Split, found: dict[int, Record]) -> Iterator[Record]:
    """`row` counts `every` row, as `predict` does, and so also those that have no label."""
    places = {(row.file, row.line, row.item): (n, row.id) for n, row in enumerate(every, 1)}
    origins = split.get("origin").tolist()
    for at in sorted(found, key=lambda at: (-found[at]["score"], at)):
        (number, id), pair = places[tuple(origins[at])], split.pair(at)
        texts = {"text": split.text(at)} | ({} if pair is None else {"pair": pair})
        yield {"row": number, "id": id, **texts, **found[at], "score": round(found[at]["score"], 7)}
