"""A run's fixed facts, worked out once from its settings and the same on every rank."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from trainer import demo
from trainer.data.batches import BatchPlan
from trainer.data.corpus import Corpus, Split
from trainer.data.remembered import Input
from trainer.data.settings import ReadSettings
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
from trainer.serving import saved
from trainer.settings import changed, declared, flatten, left_open
from trainer.tasks import registry
from trainer.tasks.base import Examples, Setup, Student, Task, create
from trainer.tasks.card import Card
from trainer.tasks.head_match import NEW, match_labels
from trainer.training import recipe
from trainer.training.earlier_run import begun_with, left_open_in, offering_weights
from trainer.training.settings import TrainSettings
from trainer.training.starting_point import StartingPoint
from trainer.training.teacher import Teacher
from trainer.training.words import WordRows


class Begun(NamedTuple):
    """How a stored run began, where the same command would begin otherwise today."""

    version_1_ids: bool = False
    settings: Mapping[str, Any] = {}

    def joined(self, other: Begun) -> Begun:
        return Begun(self.version_1_ids or other.version_1_ids, {**other.settings, **self.settings})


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
    automatic: tuple[str, ...] = ()  # the settings that the command left to the trainer
    teacher: Teacher | None = None
    earlier: Card | None = None  # of the model that it starts from, if that has a head
    keeps_head: bool = False  # whether its head goes on from that model's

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

    def evaluates_at(self, step: int) -> bool:
        every = self.settings.run.eval_every or self.plan.steps_per_epoch
        return self.corpus.dev is not None and (step % every == 0 or step == self.steps)


def prepare(
    settings: TrainSettings, ranks: Ranks, device: Device, begun: Begun | None = None
) -> Job:
    version_1_ids, kept = begun or Begun()
    automatic = {*left_open(settings), *["precision"] * (settings.machine.precision == "auto")}
    precision = ranks.from_first(lambda: device.precision(settings.machine.precision))
    settings = changed(settings, **{"precision": precision, **kept})
    if is_demo := settings.data.train is None:
        settings = changed(settings, **demo.FILES)
    optimiser = settings.optimiser
    pretrained = ranks.from_first(lambda: _model(settings))
    pretrained = pretrained.as_in_version_1() if version_1_ids else pretrained
    config, vocabulary = pretrained.config, pretrained.vocabulary
    start = ranks.from_first(lambda: StartingPoint.of(pretrained))
    settings = changed(settings, **ranks.from_first(lambda: _as_first_read(settings)))
    if settings.task is None:
        settings = changed(settings, **ranks.from_first(lambda: _inferred(settings, start)))

    def load() -> Corpus:
        with offering_weights(settings.run.output):
            return start.load(settings, kept)

    corpus = ranks.together(load)
    teacher = Teacher.read(settings, corpus, ranks) if settings.distillation.teacher else None
    fingerprints = ranks.gather(corpus.fingerprints | (teacher.fingerprints if teacher else {}))
    ranks.together(lambda: _check(settings, corpus, fingerprints))

    options, card, keeps_head = ranks.from_first(
        lambda: _head(settings, corpus, config, start.card, kept)
    )
    settings = changed(settings, head=card.head, **options)
    task = create(card, vocabulary, settings.task_options).for_training(corpus.train)
    metric = ranks.together(lambda: _best_metric(settings, task, corpus.dev))
    trained = list(teacher.splits.values()) if teacher else [corpus.train]
    count, repeats = sum(map(len, trained)), task.repeats(corpus.train)
    if repeats is not None:  # An unlabelled row comes once.
        repeats = np.pad(repeats, (0, count - len(repeats)), constant_values=1)
    plan = BatchPlan(count, optimiser.batch_size, optimiser.seed, repeats)
    is_trained = keeps_head and _needs_nothing_new(settings, card, start.card)
    defaults = recipe.choose(
        settings,
        config,
        plan.steps_per_epoch,
        len(corpus.dev or ()),
        keeps_head=keeps_head,
        is_trained=is_trained,
    )
    resolved = changed(
        settings,
        **{name: value for name, value in defaults.items() if name not in kept},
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
    tokens = rows * sum(int(split.row_lengths.sum()) for split in trained) / count
    compiling = xla.for_training(settings.machine, device, config, steps, tokens)
    tuned = tuning.for_training(settings.machine, device, compiling.on, tokens)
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
        tuple(name for name, value in values.items() if name in automatic and value is not None),
        teacher,
        start.card,
        keeps_head,
    )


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


def _as_first_read(settings: TrainSettings) -> dict[str, Any]:
    """How the run in --output read its data, since today's defaults might refuse that data."""
    run = settings.run
    if run.overwrite or not (stored := begun_with(settings.model.model, run.output)):
        return {}
    values, unset = stored["settings"], left_open_in(stored) & {*left_open(settings)}
    reading = {k: v.earlier_default for k, v in declared(ReadSettings).items() if k not in values}
    task = values.get("task")
    if "task" in unset and task in settings.possible_tasks:
        names = ("task", *registry.find(task).option_names)
        reading |= {name: values[name] for name in names if name in values}
    return {name: value for name, value in reading.items() if name in unset}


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
