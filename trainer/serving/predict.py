"""`trainer predict`: one prediction for each input row, in input order."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from trainer import console
from trainer.data.rows import Row
from trainer.distributed.ranks import Ranks
from trainer.errors import UsageError
from trainer.inference import saved
from trainer.inference.predictor import HEAD, Predictor
from trainer.inference.saved import with_length
from trainer.machine.device import Device
from trainer.progress import Report
from trainer.serving import output, pipeline
from trainer.serving.settings import PredictSettings
from trainer.tasks import registry
from trainer.tasks.predictions import Predictions, Record, Scores


def predict(settings: PredictSettings, ranks: Ranks, device: Device, report: Report) -> None:
    form = ranks.together(lambda: output.format_for(settings.output, settings.format))
    model = ranks.from_first(lambda: saved.read_trained(settings.model, to_predict=True))
    model = ranks.together(lambda: with_length(model, settings.max_length))
    options = settings.task_options
    ranks.together(lambda: registry.check_options(model.card.task, options, allow_harmless=True))

    def records(predictor: Predictor, outputs: np.ndarray, rows: list[Row]) -> Sequence[Record]:
        found = predictor.task.predictions(outputs, rows)
        if settings.top_k is None:
            return found
        columns = found.columns if isinstance(found, Predictions) else {}
        if not isinstance(scores := columns.get("scores"), Scores):
            raise UsageError(
                f"--top-k keeps the highest of the labels' scores, and --task {model.card.task} "
                "writes none. Remove it."
            )
        return Predictions(columns | {"scores": scores.top(settings.top_k)})

    def counted(rows: int) -> str:
        return console.count(rows, "prediction")

    tokenizer, schema = model.tokenizer(), model.card.schema(options)
    work = pipeline.Work(model, HEAD, tokenizer, schema, records, form, counted, options)
    pipeline.run(settings, work, ranks, device, report)
