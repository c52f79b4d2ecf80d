"""`trainer evaluate`: score a trained model on labelled rows."""

from __future__ import annotations

from contextlib import closing
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from trainer.data import sources
from trainer.data.corpus import Split, load_labelled
from trainer.data.labels import listed, read_names
from trainer.distributed.ranks import Ranks
from trainer.errors import UsageError
from trainer.inference import saved, scoring
from trainer.inference.predictor import LABELLED, Predictor
from trainer.inference.saved import with_length
from trainer.inference.seen_texts import SeenTexts
from trainer.machine.device import Device
from trainer.progress import row_progress
from trainer.report import outcomes
from trainer.serving.settings import EvaluateSettings, InferenceSettings
from trainer.tasks import registry
from trainer.tasks.base import Task


class Loaded(NamedTuple):
    """A model, and labelled rows as it reads them."""

    predictor: Predictor
    task: Task
    split: Split
    seen_texts: SeenTexts | None  # on rank 0

    def outputs(self) -> np.ndarray:
        with row_progress(len(self.split), self.predictor.compile_seconds) as advance:
            return self.predictor.run_split(self.split, advance)


def evaluate(settings: EvaluateSettings, ranks: Ranks, device: Device) -> dict[str, Any]:
    model = ranks.from_first(lambda: _model(settings))
    _, task, split, seen_texts = loaded = load(
        model, settings, ranks, device, settings.task_options
    )
    outputs = loaded.outputs()
    return ranks.from_first(lambda: scoring.score(task, outputs, split, seen_texts))


def outcomes_of(settings: InferenceSettings, ranks: Ranks, device: Device) -> outcomes.Outcomes:
    """Which of the rows that the model was not trained on it gets right."""
    model = ranks.from_first(lambda: read_labeller(settings.model, "compare --data"))
    predictor, task, split, seen_texts = loaded = load(model, settings, ranks, device)
    with closing(predictor):
        outputs = loaded.outputs()
    rows = scoring.counted_rows(split, seen_texts)
    return ranks.from_first(lambda: outcomes.of(task.scorer, outputs, split, rows))


def read_labeller(name: str, command: str) -> saved.Trained:
    model = saved.read_trained(name)
    if not model.card.spec.distils:
        raise UsageError(
            f"{name} is for --task {model.card.task}. `trainer {command}` needs a model that gives "
            "labels to whole rows, as classify and multilabel do."
        )
    return model


def load(
    found: saved.Trained,
    settings: InferenceSettings,
    ranks: Ranks,
    device: Device,
    options: Any = None,
) -> Loaded:
    model = ranks.together(lambda: with_length(found, settings.max_length))
    location, card = model.pretrained.location, model.card
    seen_texts = ranks.on_first(lambda: saved.seen_texts_of(location, card))
    split = ranks.together(
        lambda: load_labelled(
            settings.data,
            settings.read,
            card.schema(options),
            model.pretrained.vocabulary,
            card.max_length,
            card.window_overlap,
        )
    )
    if model.published:
        ranks.together(lambda: _check_shares_labels(settings, split, card.labels))
    given = settings.machine, settings.batch_size, options
    predictor = Predictor(model, [LABELLED], ranks, device, *given, rows=len(split))
    task = predictor.task.with_tuned(ranks.together(lambda: predictor.task.scorer.assumed(split)))
    return Loaded(predictor, task, split, seen_texts)


def _model(settings: EvaluateSettings) -> saved.Trained:
    model = saved.read_trained(settings.model)
    registry.check_options(model.card.task, settings.task_options, allow_harmless=True)
    if not settings.labels:
        return model
    names = read_names(sources.first(settings.labels), settings.read.encoding)
    return replace(
        model, card=replace(model.card, input={**model.card.input, "label_names": names})
    )


def _check_shares_labels(
    settings: InferenceSettings, split: Split, labels: tuple[str, ...]
) -> None:
    """Scores of zero would say nothing of a model whose authors named the labels otherwise."""
    if split.extra_labels and not split.label_counts[: len(labels)].any():
        raise UsageError(
            f"no label of {settings.data} ({listed(split.extra_labels, 6)}) is one of the model's "
            f"({listed(labels, 6)}). Rename them in the data, or in id2label in the model's "
            "config.json."
        )
