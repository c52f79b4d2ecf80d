"""`trainer predict`: one prediction for each input row, in input order."""

from __future__ import annotations

import itertools
from contextlib import closing
from functools import partial

from trainer import console
from trainer.data.rows import Row
from trainer.distributed.ranks import Ranks
from trainer.inference import saved
from trainer.inference.predictor import HEAD, Predictor
from trainer.inference.saved import with_length
from trainer.machine.device import Device
from trainer.serving import output, output_file, streaming
from trainer.serving.output.base import Line
from trainer.serving.output.columns import Columns
from trainer.serving.settings import PredictSettings
from trainer.tasks import registry


def predict(settings: PredictSettings, ranks: Ranks, device: Device) -> None:
    writer = ranks.together(lambda: output.writer_for(settings.output))(settings.data)
    columns, numbers = Columns(writer.FLAT), itertools.count(1)
    model = ranks.from_first(lambda: saved.read_trained(settings.model, to_predict=True))
    model = ranks.together(lambda: with_length(model, settings.max_length))
    ranks.together(
        lambda: registry.check_options(model.card.task, settings.task_options, allow_harmless=True)
    )
    tokenizer, schema = model.tokenizer(), model.card.schema(settings.task_options)

    def inspect(rows: list[Row]) -> None:
        for row in rows:
            columns.survey(row)
            writer.check(row.cells or {}, next(numbers))

    def write(rows: list[Row], records: list[Line]) -> None:
        assert file is not None
        writer.add(file, columns.lines(rows, records))

    with (
        closing(writer),
        streaming.input_rows(
            settings, ranks, tokenizer, schema, keep_cells=settings.keep_columns, inspect=inspect
        ) as source,
        output_file.opened(settings, ranks) as file,
    ):
        given = settings.machine, settings.batch_size, settings.task_options
        predictor = Predictor(model, [HEAD], ranks, device, *given, rows=source.count)
        for rows in source.chunks(predictor.compile_seconds):
            ranks.on_first(partial(write, rows, predictor.predict(rows)))
        ranks.together(lambda: writer.finish(file, columns.first) if file else None)
    console.say(f"Wrote {console.count(source.count, 'prediction')} to {settings.output}")
