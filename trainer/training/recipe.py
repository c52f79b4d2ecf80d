"""The parts of `RecipeSettings` that are settled once, before training, and kept in the card."""

from __future__ import annotations

import hashlib
import json

from trainer.console import count
from trainer.data import sources
from trainer.data.corpus import Corpus
from trainer.data.labels import read_names
from trainer.errors import UsageError
from trainer.serving import saved
from trainer.tasks import TASKS, rules
from trainer.tasks.card import Card
from trainer.training.settings import TrainSettings


def card(settings: TrainSettings, corpus: Corpus) -> Card:
    data, recipe = corpus.settings, settings.recipe
    head = settings.model.head or TASKS[settings.task].heads[0]
    return Card(
        settings.task,
        head,
        corpus.labels,
        data.max_length,
        data.window_overlap,
        _rules(recipe.rules, corpus) if recipe.rules else "",
        _thresholds(recipe.thresholds_from, corpus.labels) if recipe.thresholds_from else None,
        _label_names(settings, corpus.labels),
        corpus.train.tagging,
        recipe.lstm_depth if head == "bilstm-crf" else 0,
    )


def fingerprints(card: Card) -> dict[str, str]:
    parts = {"rules": card.rules, "thresholds_from": card.thresholds}
    return {k: hashlib.sha256(json.dumps(v).encode()).hexdigest() for k, v in parts.items() if v}


def _rules(path: str, corpus: Corpus) -> str:
    text = rules.read(path)
    parsed = rules.parse(text, corpus.labels, path)
    if not parsed:
        raise UsageError(f"{path} has no rules. Write lines such as `{corpus.labels[0]}: pattern`.")
    for split in filter(None, (corpus.dev, corpus.test)):  # A slow one fails now, and not later.
        rules.firings(parsed, map(split.text, range(len(split))))
    return text


def _label_names(settings: TrainSettings, labels: tuple[str, ...]) -> tuple[str, ...]:
    path = settings.recipe.label_names
    if path is None:
        return ()
    if settings.data.labels is None:
        raise UsageError("--label-names goes line by line with --labels. Add --labels FILE.")
    files = sources.find(path)
    names = tuple(name for file in files for name in read_names(file, settings.read.encoding))
    if len(names) != len(labels):
        raise UsageError(
            f"--label-names {path} has {count(len(names), 'name')} for {len(labels)} labels. "
            "Write one for each line of --labels, in the same order."
        )
    return names


def _thresholds(run: str, labels: tuple[str, ...]) -> tuple[float, ...]:
    model = saved.read_trained(run)
    thresholds = saved.read_snapshot(model, with_weights=False).thresholds
    if not thresholds:
        raise UsageError(f"--thresholds-from {run}: that run tuned no thresholds. Give it --dev.")
    known = dict(zip(model.card.labels, thresholds, strict=True))
    if missing := [label for label in labels if label not in known]:
        raise UsageError(
            f"--thresholds-from {run} has no threshold for {', '.join(missing[:5])}. "
            "Give both runs the same --labels."
        )
    return tuple(known[label] for label in labels)
