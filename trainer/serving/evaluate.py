"""Score a trained model on labelled rows."""

from __future__ import annotations

from typing import Any

from trainer.data.corpus import load_labelled
from trainer.distributed.ranks import Ranks
from trainer.machine.device import Device
from trainer.serving import loaded, saved, scoring, streaming
from trainer.serving.settings import EvaluateSettings
from trainer.tasks import TASKS
from trainer.tasks.base import create


def evaluate(settings: EvaluateSettings, ranks: Ranks, device: Device) -> dict[str, Any]:
    model = ranks.from_first(lambda: saved.read(settings.model))
    exposure = ranks.on_first(lambda: saved.exposure_of(settings.model))
    card, task = model.card, create(model.card, model.pretrained.vocabulary, settings.recipe)
    split = ranks.together(
        lambda: load_labelled(
            settings.data,
            settings.read,
            TASKS[card.task].labels,
            model.pretrained.vocabulary,
            card.labels,
            card.max_length,
            card.window_overlap,
            card.tagging,
        )
    )
    ready = loaded.load(settings, model.pretrained.config, task.infer, ranks, device)
    with streaming.row_progress(len(split)) as advance:
        outputs = ready.forward.over(ready.session, split, task.tokens, advance)
    return ranks.from_first(lambda: scoring.score(task, outputs, split, exposure))
