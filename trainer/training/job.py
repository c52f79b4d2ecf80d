"""A run's fixed facts, worked out once from its settings and the same on every rank."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from trainer import demo
from trainer.data import corpus as corpora
from trainer.data.batches import BatchPlan
from trainer.data.corpus import Corpus, Split
from trainer.data.remembered import Input
from trainer.distributed.ranks import Ranks
from trainer.errors import UsageError
from trainer.machine.device import Device
from trainer.machine.quiet import tf
from trainer.models.pretrained import Pretrained, describe
from trainer.nn import tuning
from trainer.nn.architecture import Architecture
from trainer.nn.compiled import choice as xla
from trainer.nn.encoder import Encoder
from trainer.nn.tuning import Tuning
from trainer.serving import published, saved
from trainer.settings import changed
from trainer.tasks.base import Examples, Setup, Student, Task, create
from trainer.tasks.card import Card
from trainer.training.earlier_run import begun_with, offering_weights
from trainer.training.settings import TrainSettings
from trainer.training.teacher import Teacher
from trainer.training.words import WordRows


class Begun(NamedTuple):
    """How a stored run began, where the same command would begin otherwise today."""

    version_1_ids: bool = False
    settings: Mapping[str, Any] = {}


@dataclass(frozen=True)
class Job:
    settings: TrainSettings  # with the defaults that depend on the model and the data filled in
    ranks: Ranks
    device: Device
    pretrained: Pretrained
    corpus: Corpus
    task: Task
    plan: BatchPlan
    steps: int
    words: WordRows
    tuning: Tuning
    compiling: xla.Choice
    is_demo: bool = False
    task_defaults: tuple[str, ...] = ()  # the settings that were unset, and that the task filled in
    teacher: Teacher | None = None

    @property
    def config(self) -> Architecture:
        return self.pretrained.config

    @property
    def metric(self) -> str:
        return self.settings.run.best_metric or self.task.headline_metric

    @property
    def lower_is_better(self) -> bool:
        return self.metric in self.settings.spec.lower_is_better

    @property
    def training_splits(self) -> dict[str, Split]:
        """The plan numbers their rows one after the other."""
        return self.teacher.splits if self.teacher else {"train": self.corpus.train}

    def examples(self, rows: np.ndarray, epoch: int) -> Examples:
        seed = self.settings.optimiser.seed
        if self.teacher and isinstance(self.task, Student):
            return self.teacher.examples(self.task, rows, seed, epoch)
        return self.task.examples(self.corpus.train, rows, seed, epoch)

    def loss(self, encoder: Encoder, targets: Mapping[str, tf.Tensor]) -> tf.Tensor:
        if self.teacher and isinstance(self.task, Student):
            return self.teacher.loss(self.task, encoder, targets)
        return self.task.loss(encoder, targets)

    def with_precision(self, precision: str) -> Job:
        settings = changed(self.settings, precision=precision)
        tuned = dataclasses.replace(self.tuning, precision=precision)
        return dataclasses.replace(self, settings=settings, tuning=tuned)

    def evaluates_at(self, step: int) -> bool:
        every = self.settings.run.eval_every or self.plan.steps_per_epoch
        return self.corpus.dev is not None and (step % every == 0 or step == self.steps)


def prepare(
    settings: TrainSettings, ranks: Ranks, device: Device, begun: Begun | None = None
) -> Job:
    version_1_ids, kept = begun or Begun()
    settings = changed(settings, **kept)
    if is_demo := settings.data.train is None:
        settings = changed(settings, **demo.FILES)
    spec, data, optimiser = settings.spec, settings.data, settings.optimiser
    pretrained = ranks.from_first(lambda: _model(settings))
    pretrained = pretrained.as_in_version_1() if version_1_ids else pretrained
    config, vocabulary = pretrained.config, pretrained.vocabulary
    schema = spec.schema_class().for_training(spec.own_options(settings.task_options))
    schema = schema.starting_from(lambda: ranks.from_first(lambda: saved.recipe_of(pretrained)))

    def load() -> Corpus:
        with offering_weights(settings.run.output):
            return corpora.load(
                data, settings.read, schema, vocabulary, optimiser.seed, config.max_length
            )

    corpus = ranks.together(load)
    teacher = Teacher.read(settings, corpus, ranks) if settings.distillation.teacher else None
    fingerprints = ranks.gather(corpus.fingerprints | (teacher.fingerprints if teacher else {}))
    ranks.together(lambda: _check(settings, corpus, fingerprints))

    card = ranks.from_first(lambda: _card(settings, corpus, config))
    task = create(card, vocabulary, settings.task_options).for_training(corpus.train)
    metric = ranks.together(lambda: _best_metric(settings, task, corpus.dev))
    trained = list(teacher.splits.values()) if teacher else [corpus.train]
    count, repeats = sum(map(len, trained)), task.repeats(corpus.train)
    if repeats is not None:  # An unlabelled row comes once.
        repeats = np.pad(repeats, (0, count - len(repeats)), constant_values=1)
    plan = BatchPlan(count, optimiser.batch_size, optimiser.seed, repeats)
    steps = optimiser.max_steps or math.ceil(round(optimiser.epochs * plan.steps_per_epoch, 6))
    defaults = ranks.from_first(lambda: _task_defaults(settings, pretrained))
    resolved = changed(
        settings,
        **(defaults | dict(kept)),
        head=card.head,
        max_length=card.max_length,
        window_overlap=card.window_overlap,
        layers=config.num_hidden_layers,
        lowercase=vocabulary.lowercase,
        dropout=config.dropout,
        eval_every=settings.run.eval_every or plan.steps_per_epoch,
        best_metric=metric,
    )
    read = [*trained, *evaluated(task, corpus)]
    words = WordRows(config.vocab_size, None if task.USES_ALL_WORDS else read)
    rows = min(optimiser.batch_size, count) / ranks.size
    tokens = rows * sum(int(split.row_lengths.sum()) for split in trained) / count
    compiling = xla.for_training(settings.machine, device, config, steps, tokens)
    tuned = tuning.for_training(settings.machine, device, compiling.on)
    return Job(
        resolved,
        ranks,
        device,
        pretrained,
        corpus,
        task,
        plan,
        max(steps, 1),
        words,
        tuned,
        compiling,
        is_demo,
        tuple(defaults),
        teacher,
    )


def earlier_card(model: Pretrained) -> Card | None:
    """What the model was trained to do, here or elsewhere, if it has a head."""
    with suppress(published.NoHead):
        return saved.card_of(model.location) or published.recognise(model).card
    return None


def evaluated(task: Task, corpus: Corpus) -> list[Split]:
    """All that the encoder reads to score dev and test."""
    return [part for split in corpus.scored.values() for part in task.encoded(split)]


def _best_metric(settings: TrainSettings, task: Task, dev: Split | None) -> str:
    metric = settings.run.best_metric or task.headline_metric
    if metric not in task.metric_names:
        raise UsageError(
            f"these rows are not scored by --best-metric {metric}. "
            f"Choose from: {', '.join(task.metric_names)}"
        )
    if dev is not None and (reason := task.why_undefined(metric, dev)):
        raise UsageError(f"the dev rows cannot be scored by --best-metric {metric}: {reason}.")
    return metric


def _model(settings: TrainSettings) -> Pretrained:
    chosen, run = settings.model, settings.run
    begun = {} if run.overwrite else begun_with(chosen.model, run.output)
    found = describe(chosen.model, chosen.lowercase, begun.get("model_commit"), bool(begun))
    config = found.config.first_layers(chosen.layers).with_dropout(chosen.dropout)
    config.check_length(settings.data.max_length or 0)
    if (chosen.freeze_layers or 0) > config.num_hidden_layers:
        raise UsageError(
            f"--freeze-layers {chosen.freeze_layers} is more than the model's "
            f"{config.num_hidden_layers} layers"
        )
    return dataclasses.replace(found, config=config)


def _task_defaults(settings: TrainSettings, pretrained: Pretrained) -> dict[str, Any]:
    """A task's own head learning rate is for a new head, not one that it has trained before."""
    rate, optimiser = settings.spec.head_learning_rate, settings.optimiser
    if rate is None or optimiser.head_learning_rate is not None:
        return {}
    earlier = earlier_card(pretrained)
    if earlier and earlier.task == settings.task:
        return {}
    return {"head_learning_rate": max(rate, optimiser.learning_rate)}


def _card(settings: TrainSettings, corpus: Corpus, config: Architecture) -> Card:
    data, details = corpus.settings, corpus.schema.details()
    card = Card(
        settings.task,
        settings.head,
        corpus.labels,
        corpus.max_length,
        data.window_overlap,
        input=dataclasses.asdict(corpus.schema.trained_on or Input()),
        details=details,
    )
    setup = Setup(corpus, settings.read, settings.model.model, config, saved.tuned_card)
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
