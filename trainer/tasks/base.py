"""What a task supplies. The loop and the inference commands never ask which task they run."""

from __future__ import annotations

import dataclasses
import importlib
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from trainer.data.corpus import Split
from trainer.data.rows import Row
from trainer.machine.quiet import tf
from trainer.nn.batch import MicroBatch, Shape
from trainer.nn.encoder import Encoder
from trainer.nn.heads import HEADS
from trainer.tasks import TASKS
from trainer.tasks.card import Card
from trainer.tasks.mistakes import Mistake
from trainer.tasks.settings import RecipeSettings
from trainer.text.tokens import Tokens, spans, starts
from trainer.text.vocabulary import Vocabulary


@dataclass(frozen=True)
class Examples:
    """Rows ready for the graph."""

    tokens: Tokens
    targets: dict[str, np.ndarray]  # with an entry for each row, or for each word if there are any
    count: int  # the terms that their loss sums

    def micro_batch(self, rows: np.ndarray, shape: Shape | None = None) -> MicroBatch:
        """Some of the rows of a global batch."""
        words = self.tokens.words
        chosen = spans(starts(words.counts)[rows], words.counts[rows]) if words else rows
        targets = {name: values[chosen] for name, values in self.targets.items()}
        return MicroBatch(self.tokens.take(rows), rows, targets, shape)


class Draw(NamedTuple):
    """All that a training example's randomness may depend on, beside its row."""

    seed: int
    epoch: int


@dataclass(frozen=True)
class Task(ABC):
    ABSENT_LABEL = "not scored"  # how `metrics` counts a label in neither truth nor prediction
    UNIT = "row"  # what the counts of `per_label` are of
    USES_ALL_WORDS = False  # whether words that are not in the data get a gradient

    card: Card
    vocabulary: Vocabulary | None = None
    recipe: RecipeSettings = RecipeSettings()

    def logits(self, encoder: Encoder) -> tf.Tensor:
        return HEADS[self.card.head](encoder, len(self.card.labels))

    @abstractmethod
    def examples(self, split: Split, rows: np.ndarray, draw: Draw) -> Examples:
        """A row's example must not depend on which other rows come with it."""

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
    def records(self, outputs: np.ndarray, texts: Sequence[str] = ()) -> list[dict[str, Any]]:
        """The lines that `predict` writes. Without `texts`, by the network alone."""

    @abstractmethod
    def metrics(self, outputs: np.ndarray, split: Split, rows: np.ndarray) -> dict[str, Any]:
        """Scores of the `outputs` for these rows of `split`."""

    @property
    def headline_metric(self) -> str:
        return TASKS[self.card.task].metrics[0]

    # What follows is optional. Scores and the report go without what a task leaves as it is.

    def tokens(self, split: Split, rows: np.ndarray) -> Tokens:
        """What evaluation reads."""
        return split.take(rows)

    def predictions(self, outputs: np.ndarray, rows: Sequence[Row]) -> list[dict[str, Any]]:
        """`records`, for a task that needs more of its rows than their texts."""
        return self.records(outputs, [row.text for row in rows])

    def packed(self, outputs: np.ndarray) -> np.ndarray:
        """As one array of numbers, which a checkpoint can hold."""
        return outputs

    def unpacked(self, packed: np.ndarray, split: Split) -> np.ndarray:
        return packed

    def output_bias(self, train: Split) -> np.ndarray | None:
        """Where a new head's last bias starts, if not at zero."""
        return None

    @property
    def choices(self) -> tuple[str, ...]:
        """The fields of the card that `choose` settles."""
        return ()

    def choose(self, outputs: np.ndarray, dev: Split) -> dict[str, Any]:
        """Values for `choices` that suit the weights which gave these outputs."""
        return {}

    def having(self, chosen: dict[str, Any]) -> Task:
        return dataclasses.replace(self, card=dataclasses.replace(self.card, **chosen))

    def cross_tuned(self, outputs: np.ndarray, dev: Split) -> np.ndarray | None:
        """Outputs that decide each half of dev's documents as the other half would `choose`."""
        return None

    def tallies(self, outputs: np.ndarray, split: Split, rows: np.ndarray) -> np.ndarray | None:
        """[rows, n] numbers whose sums over the rows decide the headline metric."""
        return None

    def headline(self, totals: np.ndarray) -> np.ndarray:
        """[draws] the headline metric, from [draws, n] weighted sums of `tallies`."""
        raise NotImplementedError

    def mistakes(self, outputs: np.ndarray, split: Split, most: int) -> list[Mistake]:
        """The rows of `split` that the model does worst on, the worst first."""
        return []

    def confusion(self, outputs: np.ndarray, split: Split) -> np.ndarray | None:
        """[true label, predicted label] counts, over `split.labels`."""
        return None

    def _scores(self, probabilities: np.ndarray) -> dict[str, float]:
        """Each label's probability, with no more digits than fp32 holds."""
        return {k: float(str(p)) for k, p in zip(self.card.labels, probabilities, strict=True)}


def create(
    card: Card, vocabulary: Vocabulary | None = None, recipe: RecipeSettings | None = None
) -> Task:
    module, name = TASKS[card.task].implementation.split(":")
    task = getattr(importlib.import_module(f"trainer.tasks.{module}"), name)
    return task(card, vocabulary, recipe or RecipeSettings())
