"""What a task supplies. The loop and the inference commands never ask which task they run."""

from __future__ import annotations

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from trainer.data.corpus import Corpus, Split
from trainer.data.rows import Row
from trainer.data.settings import ReadSettings
from trainer.machine.quiet import tf
from trainer.nn.architecture import Architecture
from trainer.nn.batch import MicroBatch, Shape
from trainer.nn.encoder import Encoder
from trainer.nn.heads import HEADS
from trainer.nn.weight import Weight
from trainer.tasks.card import Card
from trainer.tasks.exporter import Exporter
from trainer.tasks.head_match import HeadMatch
from trainer.tasks.scorer import Scorer
from trainer.text.tokens import Tokens, spans, starts
from trainer.text.vocabulary import Vocabulary

# What another package's task may import from here.
__all__ = ["Card", "Encoder", "Examples", "Row", "Setup", "Split", "Task", "tf"]


@dataclass(frozen=True)
class Examples:
    """Rows ready for the graph."""

    tokens: Tokens
    targets: dict[str, np.ndarray]  # with an entry for each row, or for each word if there are any
    count: int  # the terms that their loss sums
    slots: np.ndarray | None = None  # [rows] their places in the global batch, if they are a shard

    def micro_batch(self, rows: np.ndarray, shape: Shape | None = None) -> MicroBatch:
        words = self.tokens.words
        chosen = spans(starts(words.counts)[rows], words.counts[rows]) if words else rows
        targets = {name: values[chosen] for name, values in self.targets.items()}
        slots = rows if self.slots is None else self.slots[rows]
        return MicroBatch(self.tokens.take(rows), slots, targets, shape)


class GlobalBatch(NamedTuple):
    """The little that each rank knows of a whole step. It builds only its own shard's examples."""

    lengths: np.ndarray  # [slots] the tokens of each example
    terms: int  # that its loss sums
    build: Callable[[np.ndarray], Examples]  # of some slots, ascending
    targets: Mapping[str, np.ndarray] = {}  # for a `BatchLossTask`

    def shard(self, slots: np.ndarray) -> Examples:
        return replace(self.build(slots), slots=slots)

    def whole(self) -> Examples:
        return replace(self.build(np.arange(len(self.lengths))), count=self.terms)


class Scaling(NamedTuple):
    """The head is trained on (target - mean) / deviation."""

    mean: float
    deviation: float


class Training(NamedTuple):
    """What a task works out from its options and its training rows. No saved model needs it."""

    repeats: np.ndarray | None = None  # [rows] how often each comes in an epoch, if not once
    output_bias: np.ndarray | None = None  # where a new head's last bias starts, if not at zero
    positive_weights: np.ndarray | None = None  # [labels] in the loss, if not all 1
    scaling: Scaling | None = None  # which a saved model has folded into its output layer
    # By option, the content that `configure` read from a file. A resumed run must match it.
    fingerprints: Mapping[str, Any] = {}
    tuned_from: str | None = None  # the run from which `configure` took `card.tuned`


@dataclass(frozen=True)
class Setup:
    """What a task may consult while it configures a run."""

    corpus: Corpus
    read: ReadSettings
    model: str  # as --model names it
    config: Architecture
    card_of: Callable[[str], Card]  # of another trained model, with what it has tuned
    earlier: Card | None = None  # of the model that the run starts from, if that has a head


@dataclass(frozen=True)
class Task(ABC):
    """A subclass writes the abstract methods, `predictions`, and `metrics` or a `scorer`."""

    USES_ALL_WORDS = False  # whether words that are not in the data get a gradient

    card: Card
    vocabulary: Vocabulary | None = None
    options: Any = None  # an instance of its spec's `options`
    training: Training = field(default_factory=Training)

    @abstractmethod
    def examples(self, split: Split, rows: np.ndarray, seed: int, epoch: int) -> Examples:
        """The tokens and targets of some rows, such as a rank's shard.

        A row's example may depend on the seed and the epoch, but not on the rest of its batch.
        Unless the task `USES_ALL_WORDS`, it has only tokens that the split stores for that row.
        """

    def count(self, split: Split, rows: np.ndarray, seed: int, epoch: int) -> int:
        """That of `examples`. Each rank asks about the whole global batch, so a short cut pays."""
        return self.examples(split, rows, seed, epoch).count

    def global_batch(self, split: Split, rows: np.ndarray, seed: int, epoch: int) -> GlobalBatch:
        return GlobalBatch(
            split.row_lengths[rows],
            self.count(split, rows, seed, epoch),
            lambda slots: self.examples(split, rows[slots], seed, epoch),
        )

    @abstractmethod
    def loss(self, encoder: Encoder, targets: Mapping[str, tf.Tensor]) -> tf.Tensor:
        """The terms of the loss, with an entry for each row, word or masked token on axis 0.

        They are summed, and divided by the count of the global batch.
        """

    @abstractmethod
    def infer(self, encoder: Encoder) -> tf.Tensor:
        """The outputs that evaluation and prediction fetch, with one entry for each row.

        Where `tokens` come with words, it has one for each word, and `Forward` makes rows of them.
        """

    def predictions(self, outputs: np.ndarray, rows: Sequence[Row]) -> Sequence[dict[str, Any]]:
        """The lines that `predict` writes. Not called unless the spec `predicts`."""
        raise NotImplementedError

    def logits(self, encoder: Encoder, outputs: int) -> tf.Tensor:
        """[rows, outputs] from the pooled head that --head names."""
        return HEADS[self.card.head](encoder, outputs)

    # Setting up a run

    def configure(self, setup: Setup) -> Card:
        """The card, with whatever else the model must remember. Runs once, on rank 0."""
        return self.card

    def for_training(self, train: Split) -> Self:
        """The task with its `training`."""
        return self

    def head_fits(self, earlier: Card) -> bool:
        """Whether training can go on from the head of the model that has this card."""

        def shape(card: Card) -> object:
            details = json.dumps(card.details, sort_keys=True)  # Stored tuples come back as lists.
            return card.task, card.head, card.labels, details

        return shape(earlier) == shape(self.card)

    def head_match(self, earlier: Card, head: Sequence[Weight]) -> HeadMatch | None:
        """What the weights of its `head` take from that model, if anything."""
        return HeadMatch() if self.head_fits(earlier) else None

    def with_tuned(self, values: Mapping[str, Any]) -> Self:
        """A copy that decides by these values, such as thresholds."""
        return replace(self, card=replace(self.card, tuned={**self.card.tuned, **values}))

    # Scoring and exporting

    def metrics(self, outputs: np.ndarray, split: Split, rows: np.ndarray) -> dict[str, Any]:
        """`Scorer.metrics`, for a task that needs no more of a scorer."""
        raise NotImplementedError

    @cached_property
    def scorer(self) -> Scorer:
        return _ByMetrics(self.card, self.options, self.infer, self)

    @property
    def exporter(self) -> Exporter:
        return Exporter()

    def export_details(self) -> dict[str, Any]:
        """What a server needs to decode the outputs, for `export.json`."""
        return {}


@dataclass(frozen=True)
class _ByMetrics(Scorer):
    task: Task

    def metrics(self, outputs: np.ndarray, split: Split, rows: np.ndarray) -> dict[str, Any]:
        return self.task.metrics(outputs, split, rows)


class Student(Task):
    """A task with a logit for each label, which can also learn from a teacher's logits."""

    def label_logits(self, encoder: Encoder) -> tf.Tensor:
        return self.logits(encoder, len(self.card.labels))

    def loss(self, encoder: Encoder, targets: Mapping[str, tf.Tensor]) -> tf.Tensor:
        return self.label_loss(self.label_logits(encoder), targets)

    @abstractmethod
    def label_loss(self, logits: tf.Tensor, targets: Mapping[str, tf.Tensor]) -> tf.Tensor:
        """[rows, labels] the terms of the loss against the rows' labels."""

    @abstractmethod
    def divergence(self, logits: tf.Tensor, teacher: tf.Tensor) -> tf.Tensor:
        """[rows, labels] the terms of KL(teacher || student), from the logits of both."""


class BatchLossTask(Task):
    """A task whose loss compares the rows of a global batch with each other.

    Its batch may have any number of examples, and `infer` gives [rows, width] floats for them.
    """

    @abstractmethod
    def global_batch(self, split: Split, rows: np.ndarray, seed: int, epoch: int) -> GlobalBatch:
        """With the `targets` of `batch_loss`."""

    def examples(self, split: Split, rows: np.ndarray, seed: int, epoch: int) -> Examples:
        return self.global_batch(split, rows, seed, epoch).whole()

    @abstractmethod
    def batch_loss(
        self, outputs: tf.Tensor, targets: Mapping[str, tf.Tensor]
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """The summed loss of a global batch, and its gradient with respect to `outputs`.

        `outputs` are those of all ranks and micro-batches, and `targets` are the global batch's.
        """

    def loss(self, encoder: Encoder, targets: Mapping[str, tf.Tensor]) -> tf.Tensor:
        raise NotImplementedError("no row has a loss of its own")


def create(card: Card, vocabulary: Vocabulary | None = None, options: Any = None) -> Task:
    """The task that a card names. `options` are a command's task options."""
    return card.spec.task_class()(card, vocabulary, card.spec.own_options(options))
