"""Works out a `Job` from a command's settings: the task, the rows, the head and the defaults."""

from __future__ import annotations

import dataclasses
import math
import threading
from collections.abc import Collection, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from trainer import console, demo
from trainer.data import order
from trainer.data.batches import BatchPlan
from trainer.data.corpus import Corpus, Split
from trainer.data.remembered import Input
from trainer.distributed.ranks import Ranks
from trainer.errors import TrainerError, UsageError
from trainer.inference import saved
from trainer.machine.device import Device
from trainer.migrations.runs import offering_weights
from trainer.models.pretrained import Pretrained, describe
from trainer.nn import tuning
from trainer.nn.architecture import Architecture
from trainer.nn.compiled import choice as xla
from trainer.settings import changed, flag, flatten
from trainer.tasks.base import Setup, Task, create
from trainer.tasks.card import Card
from trainer.tasks.head_match import NEW, match_labels
from trainer.training import identity, recipe
from trainer.training.job import Job, evaluated
from trainer.training.settings import TrainSettings
from trainer.training.starting_point import StartingPoint
from trainer.training.teacher import Teacher
from trainer.training.words import WordRows

_FETCHERS = 4  # threads of a rank


def prepare(
    given: TrainSettings,
    ranks: Ranks,
    device: Device,
    model: Pretrained | None = None,
    kept: Mapping[str, Any] = {},
) -> Job:
    """A run that resumes has `kept` the choices that it began with, which overrule today's."""
    automatic, name, lowercase = identity.automatic(given), given.model.model, given.model.lowercase
    pretrained = model or ranks.from_first(lambda: as_trained(describe(name, lowercase), given))
    precision = ranks.from_first(lambda: device.precision(given.machine.precision))
    is_demo = given.data.train is None
    given = changed(given, precision=precision, **(demo.FILES if is_demo else {}))
    fixed = {name: value for name, value in kept.items() if name != "max_length"}
    settings = changed(given, **fixed)
    optimiser, config, vocabulary = settings.optimiser, pretrained.config, pretrained.vocabulary
    start = ranks.from_first(lambda: StartingPoint.of(pretrained))
    if settings.task is None:
        settings = changed(settings, **ranks.from_first(lambda: _inferred(settings, start)))
    start = start.for_task(settings.task)

    def load() -> Corpus:
        with offering_weights(settings.run.output):
            return start.load(settings, fixed, kept.get("max_length"))

    corpus = ranks.together(load)
    teacher = Teacher.read(settings, corpus, ranks) if settings.distillation.teacher else None
    fingerprints = ranks.gather(corpus.fingerprints | (teacher.fingerprints if teacher else {}))
    ranks.together(lambda: _check(settings, corpus, fingerprints))

    options, card, keeps_head = ranks.from_first(
        lambda: _head(settings, corpus, config, start.card, fixed)
    )
    settings = changed(settings, head=card.head, **options)
    task = create(card, vocabulary, settings.task_options).for_training(corpus.train)
    metric = ranks.together(lambda: _best_metric(settings, task, corpus.dev))
    trained = list(teacher.splits.values()) if teacher else [ranks.together(lambda: corpus.trained)]
    count, repeats = sum(map(len, trained)), task.training.repeats
    if repeats is not None:  # An unlabelled row comes once.
        repeats = np.pad(repeats, (0, count - len(repeats)), constant_values=1)
    all_tokens = sum(int(split.row_lengths.sum()) for split in trained)
    windows = order.windows_for(count, all_tokens) if settings.data.shuffle == "blocks" else 1
    prefetch = partial(_prefetch, trained[0], ranks) if corpus.train.is_paged else None
    plan = BatchPlan(count, optimiser.batch_size, optimiser.seed, repeats, windows, prefetch)
    if trained[0] is not corpus.train:
        console.say(f"Packed the training rows into {console.count(count, 'sequence')}.")
    is_trained = keeps_head and _needs_nothing_new(settings, card, start.card)
    given = changed(given, task=settings.task)
    defaults = recipe.choose(
        given,
        config,
        plan.steps_per_epoch,
        len(corpus.dev or ()),
        keeps_head=keeps_head,
        is_trained=is_trained,
    )
    usual = {"head": card.head if keeps_head else settings.spec.heads[0]}
    _say_kept(kept, flatten(given) | usual | defaults)
    resolved = changed(
        changed(settings, **(defaults | fixed)),
        max_length=card.max_length,
        window_overlap=card.window_overlap,
        layers=config.num_hidden_layers,
        lowercase=vocabulary.lowercase,
        dropout=config.dropout,
        best_metric=metric,
    )
    epochs, values = resolved.optimiser.epochs or 0, flatten(resolved)
    steps = optimiser.max_steps or math.ceil(round(epochs * plan.steps_per_epoch, 6))
    read = [*trained, *evaluated(task, corpus)]
    words = WordRows(config.vocab_size, None if task.USES_ALL_WORDS else read)
    rows = min(optimiser.batch_size, count) / ranks.size
    tokens = rows * all_tokens / count
    compiling = xla.for_training(settings.machine, device, steps, tokens)
    tuned = tuning.for_training(settings.machine, device, compiling.on, tokens)
    chosen = tuple(
        name for name, value in values.items() if name in automatic and value is not None
    )
    training = pretrained, corpus, task, plan, max(steps, 1), words, teacher
    run = start.card, keeps_head, compiling, is_demo, chosen
    return Job(resolved, ranks, device, tuned, *training, *run)


def as_trained(found: Pretrained, settings: TrainSettings) -> Pretrained:
    """With the layers and the dropout that the settings ask for."""
    chosen = settings.model
    config = found.config.first_layers(chosen.layers).with_dropout(chosen.dropout)
    config.check_length(settings.data.max_length or 0)
    config.check_frozen(chosen.freeze_layers)
    return dataclasses.replace(found, config=config)


def _prefetch(split: Split, ranks: Ranks, runs: np.ndarray) -> None:
    """The ranks of a machine share the runs of rows out, and fetch them in the background."""

    def fetch(own: np.ndarray) -> None:
        # The step that needs them reports a fault. A `RuntimeError` means that Python is ending.
        with suppress(TrainerError, RuntimeError):
            for start, stop in own.tolist():
                split.prefetch(start, stop)

    for thread in range(_FETCHERS):
        own = runs[ranks.local_rank :: ranks.local_size][thread::_FETCHERS]
        threading.Thread(target=fetch, args=(own,), daemon=True).start()


def _best_metric(settings: TrainSettings, task: Task, dev: Split | None) -> str:
    metric = settings.run.best_metric or task.scorer.names[0]
    if metric not in task.scorer.names:
        raise UsageError(
            f"these rows are not scored by --best-metric {metric}. "
            f"Choose from: {', '.join(task.scorer.names)}"
        )
    if dev is not None and (reason := task.scorer.why_undefined(metric, dev)):
        raise UsageError(f"the dev rows cannot be scored by --best-metric {metric}: {reason}.")
    return metric


def _say_kept(kept: Mapping[str, Any], today: Mapping[str, Any]) -> None:
    for name in sorted(name for name in kept if today[name] not in (None, kept[name])):
        how = "unset" if kept[name] is None else f"set to {kept[name]}"
        console.say(f"This run began with {flag(name)} {how}, and keeps it.")


def _inferred(settings: TrainSettings, start: StartingPoint) -> dict[str, Any]:
    with offering_weights(settings.run.output):
        return start.task_settings(settings)


def _head(
    settings: TrainSettings,
    corpus: Corpus,
    config: Architecture,
    earlier: Card | None,
    fixed: Collection[str],
) -> tuple[dict[str, Any], Card, bool]:
    """The options that come with the model's head, the card, and whether it has that head."""
    spec = settings.spec
    if earlier and earlier.head in spec.heads:
        head, given = settings.model.head or earlier.head, flatten(settings)
        inherits = spec.inherit and earlier.task == settings.task and head == earlier.head
        options = spec.inherit(earlier, corpus.train) if spec.inherit and inherits else {}
        usual = flatten(spec.own_options())
        options = {k: v for k, v in options.items() if k not in fixed and given[k] == usual[k]}
        going_on = changed(settings, head=head, **options)
        card = _card(going_on, corpus, config, earlier)
        if create(card, corpus.vocabulary, going_on.task_options).head_match(earlier, ()):
            return options, card, True
    settings = changed(settings, head=settings.model.head or spec.heads[0])
    return {}, _card(settings, corpus, config, earlier), False


def _needs_nothing_new(settings: TrainSettings, card: Card, earlier: Card | None) -> bool:
    """Whether the model, whose head is kept, already does all that this run will teach it."""
    assert earlier is not None
    if settings.model.layers or (earlier.task, earlier.head) != (card.task, card.head):
        return False
    listed = card.labels_are_listed
    return not card.labels or NEW not in match_labels(card.labels, earlier.labels, listed).places


def _card(
    settings: TrainSettings, corpus: Corpus, config: Architecture, earlier: Card | None
) -> Card:
    assert settings.task is not None
    assert settings.model.head is not None
    data, details = corpus.settings, corpus.schema.details()
    card = Card(
        settings.task,
        settings.model.head,
        corpus.labels,
        corpus.max_length,
        data.window_overlap,
        input=dataclasses.asdict(corpus.schema.trained_on or Input()),
        details=details,
    )
    setup = Setup(corpus, settings.read, settings.model.model, config, saved.tuned_card, earlier)
    return create(card, corpus.vocabulary, settings.task_options).configure(setup)


def _check(settings: TrainSettings, corpus: Corpus, fingerprints: list[dict[str, str]]) -> None:
    for rank, theirs in enumerate(fingerprints):
        if names := [f"--{name}" for name in theirs if theirs[name] != fingerprints[0].get(name)]:
            raise UsageError(
                f"rank {rank} and rank 0 read different files for {', '.join(names)}. "
                "Copy the same data to every machine, or read it from s3://."
            )
    if settings.run.patience and corpus.dev is None:
        raise UsageError("--patience needs dev rows to judge by. Add --dev FILE.")
