"""What a task supplies. The loop and the inference commands never ask which task they run."""

from __future__ import annotations

import dataclasses
import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from trainer.data.corpus import Corpus, Split
from trainer.data.rows import Row
from trainer.data.settings import ReadSettings
from trainer.distributed.ranks import Ranks
from trainer.machine.quiet import tf
from trainer.nn.architecture import Architecture, TransformersClasses
from trainer.nn.batch import MicroBatch, Shape
from trainer.nn.encoder import Encoder
from trainer.nn.heads import HEADS
from trainer.nn.weight import Weight
from trainer.tasks.card import Card
from trainer.tasks.head_match import HeadMatch
from trainer.tasks.mistakes import Mistake
from trainer.tasks.row_blocks import assembled
from trainer.tasks.signature import Signature
from trainer.text.tokens import Tokens, spans, starts
from trainer.text.vocabulary import Vocabulary

# What another package's task may import from here.
__all__ = ["Card", "Encoder", "Examples", "Row", "Setup", "Split", "Task", "tf"]

Chunks = Iterator[tuple[np.ndarray, np.ndarray]]  # some row numbers with their outputs, in order


@dataclass(frozen=True)
class Examples:
    """Rows ready for the graph."""

    tokens: Tokens
    targets: dict[str, np.ndarray]  # with an entry for each row, or for each word if there are any
    count: int  # the terms that their loss sums
    batch_targets: dict[str, np.ndarray] = field(default_factory=dict)  # for a `BatchLossTask`

    def micro_batch(self, rows: np.ndarray, shape: Shape | None = None) -> MicroBatch:
        """Some of the rows of a global batch."""
        words = self.tokens.words
        chosen = spans(starts(words.counts)[rows], words.counts[rows]) if words else rows
        targets = {name: values[chosen] for name, values in self.targets.items()}
        return MicroBatch(self.tokens.take(rows), rows, targets, shape)


class Scaling(NamedTuple):
    """The head is trained on (target - mean) / deviation."""

    mean: float
    deviation: float


class Baseline(NamedTuple):
    """Something simpler than the model, scored on one split."""

    predicts: str  # in words
    metrics: Callable[[np.ndarray], dict[str, Any]]  # of some rows of that split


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
    """A subclass writes the abstract methods and `predictions`. All the others are optional."""

    UNIT = "row"  # what the counts of `per_label` are of
    USES_ALL_WORDS = False  # whether words that are not in the data get a gradient
    SCORED_UNTRAINED = False  # whether any model can be scored before it is trained for the task

    card: Card
    vocabulary: Vocabulary | None = None
    options: Any = None  # an instance of its spec's `options`
    # Only in training. A saved model has it folded into its output layer, so nothing else needs it.
    scaling: Scaling | None = None

    @abstractmethod
    def examples(self, split: Split, rows: np.ndarray, seed: int, epoch: int) -> Examples:
        """The tokens and targets of a global batch.

        A row's example may depend on the seed and the epoch, but not on the rest of its batch.
        """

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

    @abstractmethod
    def metrics(self, outputs: np.ndarray, split: Split, rows: np.ndarray) -> dict[str, Any]:
        """Scores of the `outputs` for these rows of `split`, and their number as `examples`."""

    def predictions(self, outputs: np.ndarray, rows: Sequence[Row]) -> list[dict[str, Any]]:
        """The line that `predict` writes for each row. Not called unless the spec `predicts`."""
        raise NotImplementedError

    def encoded_rows(self, rows: Sequence[Row]) -> Sequence[Row]:
        """The rows whose outputs `predictions` needs for these."""
        return rows

    def logits(self, encoder: Encoder, outputs: int) -> tf.Tensor:
        """[rows, outputs] from the pooled head that --head names."""
        return HEADS[self.card.head](encoder, outputs)

    # Setting up a run

    def configure(self, setup: Setup) -> Card:
        """The card, with whatever else the model must remember. Runs once, on rank 0."""
        return self.card

    def for_training(self, train: Split) -> Task:
        """The task as it trains on these rows, where that differs from how it predicts."""
        return self

    def fingerprints(self) -> dict[str, Any]:
        """By option, the content that `configure` read from a file. A resumed run must match it."""
        return {}

    def repeats(self, train: Split) -> np.ndarray | None:
        """[rows] how often each training row comes in an epoch, if not once."""
        return None

    def output_bias(self, train: Split) -> np.ndarray | None:
        """Where a new head's last bias starts, if not at zero."""
        return None

    def head_fits(self, earlier: Card) -> bool:
        """Whether training can go on from the head of the model that has this card."""

        def shape(card: Card) -> object:
            details = json.dumps(card.details, sort_keys=True)  # Stored tuples come back as lists.
            return card.task, card.head, card.labels, details

        return shape(earlier) == shape(self.card)

    def head_match(self, earlier: Card, head: Sequence[Weight]) -> HeadMatch | None:
        """What the weights of its `head` take from that model, if anything."""
        return HeadMatch() if self.head_fits(earlier) else None

    # Evaluating

    @property
    def metric_names(self) -> tuple[str, ...]:
        """Those of its spec's metrics that this model has."""
        return self.card.spec.metrics

    @property
    def headline_metric(self) -> str:
        return self.metric_names[0]

    def for_scoring(self, split: Split) -> Task:
        """The task as `evaluate` scores these rows, where the card leaves something open."""
        return self

    def check_scoring(self) -> None:
        """Raise if the options ask for scores that this model cannot have."""
        return

    @property
    def absent_label(self) -> str:
        """How `metrics` counts a label that is in neither the truth nor the predictions."""
        return "not scored"

    def why_undefined(self, metric: str, split: Split) -> str | None:
        """Why no model has this one of `metric_names` on these rows, and what to do about it."""
        return None

    def metric_title(self, metric: str) -> str:
        """What a message calls a metric."""
        return metric

    def encoded(self, split: Split) -> Sequence[Split]:
        """The rows that the encoder reads to score `split`, in one or more parts."""
        return [split]

    def collected(self, parts: Sequence[Chunks], split: Split, ranks: Ranks) -> np.ndarray:
        """An output for each row of `split`, from those of `encoded`. Every rank runs it."""
        return assembled(parts[0], len(split))

    def tokens(self, split: Split, rows: np.ndarray) -> Tokens:
        """The tokens that evaluation reads for these rows."""
        return split.take(rows)

    def infer_labelled(self, encoder: Encoder) -> tf.Tensor:
        """What evaluation fetches for those tokens: `infer`, with more where the loss needs it."""
        return self.infer(encoder)

    def compacted(self, outputs: np.ndarray, split: Split, rows: np.ndarray) -> np.ndarray:
        """What scoring keeps of the outputs for these rows of `split`, if it can do with less."""
        return outputs

    def packed(self, outputs: np.ndarray) -> np.ndarray:
        """The outputs for a split as one array of numbers, which a checkpoint can hold."""
        return outputs

    def unpacked(self, packed: np.ndarray, split: Split) -> np.ndarray:
        """The inverse of `packed`."""
        return packed

    def raw_metrics(self, outputs: np.ndarray, split: Split, rows: np.ndarray) -> dict[str, float]:
        """More scores, which no threshold changes, such as the loss. Any that is NaN is dropped."""
        return {}

    def majority(self, train: Split) -> np.ndarray | None:
        """The best answer for one who never reads the text, as numbers. The model stores it."""
        return None

    def majority_in_words(self, majority: np.ndarray) -> str:
        raise NotImplementedError

    def baseline(self, majority: np.ndarray, split: Split, rows: np.ndarray) -> dict[str, Any]:
        """The metrics of giving that answer for each of these rows."""
        raise NotImplementedError

    def majority_baseline(self, majority: np.ndarray, split: Split) -> Baseline:
        return Baseline(self.majority_in_words(majority), partial(self.baseline, majority, split))

    def linear_baselines(self, train: Split, splits: Mapping[str, Split]) -> dict[str, Baseline]:
        """TF-IDF with a linear model, on each of the `splits` that it can score."""
        return {}

    def row_statistics(
        self, outputs: np.ndarray, split: Split, rows: np.ndarray
    ) -> np.ndarray | None:
        """[rows, n] numbers whose sums decide the headline metric. They give it an interval."""
        return None

    def headline(self, totals: np.ndarray) -> np.ndarray:
        """[resamples] the headline metric, from [resamples, n] sums of `row_statistics`."""
        raise NotImplementedError

    def mistakes(self, outputs: np.ndarray, split: Split, most: int) -> list[Mistake]:
        """The rows of `split` that the model does worst on, the worst first."""
        return []

    def confusion(self, outputs: np.ndarray, split: Split) -> np.ndarray | None:
        """[true label, predicted label] counts, over `split.labels`."""
        return None

    # Tuning on dev, as of thresholds

    @property
    def choices(self) -> tuple[str, ...]:
        """The keys of `card.tuned` that `choose` sets."""
        return ()

    @property
    def tuned_from(self) -> str | None:
        """The run from which `configure` took `card.tuned`, if it did."""
        return None

    def choose(self, outputs: np.ndarray, dev: Split) -> dict[str, Any]:
        """JSON values for `choices` that suit the weights which gave these outputs."""
        return {}

    def having(self, chosen: Mapping[str, Any]) -> Task:
        """A copy of the task that decides by these tuned values."""
        card = dataclasses.replace(self.card, tuned={**self.card.tuned, **chosen})
        return dataclasses.replace(self, card=card)

    def cross_tuned(self, outputs: np.ndarray, dev: Split) -> np.ndarray | None:
        """Outputs that decide each half of dev's documents as the other half would `choose`."""
        return None

    # Exporting

    @property
    def signature(self) -> Signature:
        """The inputs and outputs of an exported graph."""
        return Signature()

    def export_details(self) -> dict[str, Any]:
        """What a server needs to decode the outputs, for `export.json`."""
        return {}

    def export_warnings(self) -> list[str]:
        """Each way in which an export will differ from `predict`."""
        return []

    def transformers_config(self, classes: TransformersClasses) -> dict[str, Any]:
        """The keys of `config.json` with which transformers loads the head, if it has its like."""
        return {"architectures": [classes.encoder]}

    @property
    def head_description(self) -> str:
        """What a message calls the head."""
        return f"--head {self.card.head}"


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

    Its `examples` may have any number of rows, and `infer` gives [rows, width] floats for them.
    """

    @abstractmethod
    def batch_loss(
        self, outputs: tf.Tensor, targets: Mapping[str, tf.Tensor]
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """The summed loss of a global batch, and its gradient with respect to `outputs`.

        `outputs` are those of all ranks and micro-batches, and `targets` are the `batch_targets`.
        """

    def loss(self, encoder: Encoder, targets: Mapping[str, tf.Tensor]) -> tf.Tensor:
        raise NotImplementedError("no row has a loss of its own")


def create(card: Card, vocabulary: Vocabulary | None = None, options: Any = None) -> Task:
    """The task that a card names. `options` are a command's task options."""
    return card.spec.task_class()(card, vocabulary, card.spec.own_options(options))


def label_ids(labels: Sequence[str]) -> dict[str, Any]:
    """The keys of `config.json` that name a head's outputs."""
    return {
        "id2label": dict(enumerate(labels)),
        "label2id": {label: number for number, label in enumerate(labels)},
    }


def sequence_classifier(
    classes: TransformersClasses, problem: str, labels: Sequence[str]
) -> dict[str, Any]:
    """`Task.transformers_config` for the head `cls`."""
    return {"architectures": [classes.sequence_classifier], "problem_type": problem} | label_ids(
        labels
    )
