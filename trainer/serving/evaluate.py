"""`trainer evaluate`: score a trained model on labelled rows."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from trainer.data import sources
from trainer.data.corpus import Split, load_labelled
from trainer.data.labels import listed, read_names
from trainer.data.schema import Schema
from trainer.distributed.ranks import Ranks
from trainer.errors import UsageError
from trainer.inference import saved, scoring
from trainer.inference.predictor import LABELLED, Predictor
from trainer.inference.saved import with_length
from trainer.machine.device import Device
from trainer.progress import row_progress
from trainer.serving.settings import EvaluateSettings
from trainer.tasks import registry
from trainer.tasks.card import Card


def evaluate(settings: EvaluateSettings, ranks: Ranks, device: Device) -> dict[str, Any]:
    model = ranks.from_first(lambda: saved.read_trained(settings.model))
    model = ranks.together(lambda: with_length(model, settings.max_length))
    ranks.together(
        lambda: registry.check_options(model.card.task, settings.task_options, allow_harmless=True)
    )
    location, card = model.pretrained.location, model.card
    seen_texts = ranks.on_first(lambda: saved.seen_texts_of(location, card))
    split = ranks.together(
        lambda: load_labelled(
            settings.data,
            settings.read,
            _schema(settings, card),
            model.pretrained.vocabulary,
            card.max_length,
            card.window_overlap,
        )
    )
    if model.published:
        ranks.together(lambda: _check_shares_labels(settings, split, card.labels))
    given = settings.machine, settings.batch_size, settings.task_options
    predictor = Predictor(model, [LABELLED], ranks, device, *given, rows=len(split))
    task = predictor.task.with_tuned(ranks.together(lambda: predictor.task.scorer.assumed(split)))
    with row_progress(len(split), predictor.compile_seconds) as advance:
        outputs = predictor.run_split(split, advance)
    return ranks.from_first(lambda: scoring.score(task, outputs, split, seen_texts))


def _schema(settings: EvaluateSettings, card: Card) -> Schema:
    if settings.labels:
        names = read_names(sources.first(settings.labels), settings.read.encoding)
        card = replace(card, input={**card.input, "label_names": names})
    return card.schema(settings.task_options)


def _check_shares_labels(settings: EvaluateSettings, split: Split, labels: tuple[str, ...]) -> None:
    """Scores of zero would say nothing of a model whose authors named the labels otherwise."""
    if split.extra_labels and not split.label_counts[: len(labels)].any():
        raise UsageError(
            f"no label of {settings.data} ({listed(split.extra_labels, 6)}) is one of the model's "
            f"({listed(labels, 6)}). Rename them in the data, or in id2label in the model's "
            "config.json."
        )
