"""One JSON line for each input row, in input order."""

from __future__ import annotations

import json

from trainer import console
from trainer.distributed.ranks import Ranks
from trainer.machine.device import Device
from trainer.serving import loaded, saved, streaming
from trainer.serving.settings import PredictSettings
from trainer.tasks.base import create


def predict(settings: PredictSettings, ranks: Ranks, device: Device) -> None:
    model = ranks.from_first(lambda: saved.read(settings.model, to_predict=True))
    task, tagging = create(model.card, recipe=settings.recipe), model.card.tagging
    total = streaming.count_rows(settings, ranks, tagging)
    with streaming.output_file(settings.output, settings.data, ranks) as file:
        ready = loaded.load(settings, model.pretrained.config, task.infer, ranks, device)
        for rows, outputs in streaming.outputs(settings, ready, model.tokenizer(), total, tagging):
            if file is None:
                continue
            for row, record in zip(rows, task.predictions(outputs, rows), strict=True):
                line = record if row.id is None else {"id": row.id, **record}
                text = json.dumps(line, ensure_ascii=False)
                file.write(text.encode(errors="backslashreplace") + b"\n")
    console.say(f"Wrote {console.count(total, 'prediction')} to {settings.output}")
