"""`trainer embed`: one float32 vector for each input row, in input order."""

from __future__ import annotations

import dataclasses

from trainer import console
from trainer.distributed.ranks import Ranks
from trainer.errors import UsageError
from trainer.inference import saved, vectors
from trainer.inference.saved import with_length
from trainer.machine.device import Device
from trainer.progress import Report
from trainer.serving import pipeline
from trainer.serving.output import FORMATS
from trainer.serving.output.base import VECTOR, Npy
from trainer.serving.settings import EmbedSettings
from trainer.tasks.predictions import Predictions


def embed(settings: EmbedSettings, ranks: Ranks, device: Device, report: Report) -> None:
    model = ranks.from_first(lambda: _model(settings))
    chosen = ranks.together(
        lambda: vectors.choose(model, settings.pooling, settings.max_length, settings.prompt)
    )
    if chosen.notice:
        console.say(chosen.notice)
    width = vectors.width(model, chosen.output)
    work = pipeline.Work(
        model,
        chosen.output,
        chosen.tokenizer,
        vectors.schema(model.card),
        lambda _, found, rows: Predictions({VECTOR: found}),
        FORMATS[settings.table]() if settings.table else Npy(width),
        lambda rows: f"{console.count(rows, 'vector')} of {width}",
    )
    pipeline.run(settings, work, ranks, device, report)


def _model(settings: EmbedSettings) -> saved.Saved:
    """The model, cut off after `--layer`."""
    model = with_length(saved.read(settings.model, settings.lowercase))
    layers = model.pretrained.config.num_hidden_layers
    if (settings.layer or 0) > layers:
        raise UsageError(f"--layer {settings.layer} is beyond the model's {layers} layers")
    config = model.pretrained.config.first_layers(settings.layer)
    return saved.Saved(dataclasses.replace(model.pretrained, config=config), model.card)
