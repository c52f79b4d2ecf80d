"""`trainer evaluate`: score a trained model on labelled rows."""

from __future__ import annotations

from typing import Any

from trainer.data.corpus import load_labelled
from trainer.distributed.ranks import Ranks
from trainer.machine.device import Device
from trainer.serving import saved, scoring, streaming
from trainer.serving.predictor import HEAD, Predictor
from trainer.serving.settings import EvaluateSettings
from trainer.tasks import registry


def evaluate(settings: EvaluateSettings, ranks: Ranks, device: Device) -> dict[str, Any]:
    model = ranks.from_first(lambda: saved.read_trained(settings.model))
    ranks.together(
        lambda: registry.check_options(model.card.task, settings.task_options, allow_harmless=True)
    )
    location, card = model.pretrained.location, model.card
    seen_texts = ranks.on_first(lambda: saved.seen_texts_of(location, card))
    split = ranks.together(
        lambda: load_labelled(
            settings.data,
            settings.read,
            card.schema(settings.task_options),
            model.pretrained.vocabulary,
            card.max_length,
            card.window_overlap,
        )
    )
    predictor = Predictor.for_command(
        settings, model, [HEAD], ranks, device, len(split), settings.task_options
    )
    with streaming.row_progress(len(split), predictor.compile_seconds) as advance:
        outputs = predictor.run_split(split, advance)
    return ranks.from_first(lambda: scoring.score(predictor.task, outputs, split, seen_texts))
