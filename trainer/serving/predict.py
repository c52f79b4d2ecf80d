"""`trainer predict`: one JSON line for each input row, in input order."""

from __future__ import annotations

import json

from trainer import console
from trainer.distributed.ranks import Ranks
from trainer.machine.device import Device
from trainer.serving import saved, streaming
from trainer.serving.predictor import HEAD, Predictor
from trainer.serving.settings import PredictSettings
from trainer.tasks import registry


def predict(settings: PredictSettings, ranks: Ranks, device: Device) -> None:
    model = ranks.from_first(lambda: saved.read_trained(settings.model, to_predict=True))
    ranks.together(
        lambda: registry.check_options(model.card.task, settings.task_options, allow_harmless=True)
    )
    schema = model.card.schema(settings.task_options)
    with (
        streaming.input_rows(settings, ranks, model.tokenizer(), schema) as source,
        streaming.output_file(settings.output, settings.data, ranks) as file,
    ):
        predictor = Predictor.for_command(
            settings, model, [HEAD], ranks, device, source.count, settings.task_options
        )
        for rows in source.chunks(predictor.compile_seconds):
            records = predictor.predict(rows)
            if file is None:
                continue
            for row, record in zip(rows, records, strict=True):
                line = record if row.id is None else {"id": row.id, **record}
                text = json.dumps(line, ensure_ascii=False)
                file.write(text.encode(errors="backslashreplace") + b"\n")
    console.say(f"Wrote {console.count(source.count, 'prediction')} to {settings.output}")
