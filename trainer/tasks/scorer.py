"""How a task's outputs for labelled rows become scores, baselines, mistakes and thresholds."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np

from trainer.data.split import Split
from trainer.tasks.card import Card
from trainer.tasks.row_blocks import assembled
from trainer.text.tokens import Tokens

if TYPE_CHECKING:
    from trainer.distributed.session import Session
    from trainer.nn.passes import Head

Chunks = Iterator[tuple[np.ndarray, np.ndarray]]  # some row numbers with their outputs, in order
# Keys of `card.tuned`. The first is still to be applied to the network's outputs, as in training.
# A stored model has it folded into its output layer, and records it as the second.
CALIBRATION, CALIBRATED = "calibration", "calibrated"
Characters = tuple[int, int]  # the first of a span, and the one after its last


class Baseline(NamedTuple):
    """Something simpler than the model, scored on one split."""

    predicts: str  # in words
    metrics: Callable[[np.ndarray], dict[str, Any]]  # of some rows of that split


class Mistake(NamedTuple):
    """A row that the model gets confidently wrong. Often it is the label that is wrong."""

    row: int
    expected: tuple[str, ...]  # each as it is shown, such as `refund (0.02)`
    predicted: tuple[str, ...]
    # Where they are, for a task that finds spans: in the row's text, or in the second of a pair.
    expected_spans: tuple[Characters, ...] = ()
    predicted_spans: tuple[Characters, ...] = ()


@dataclass(frozen=True)
class Scorer(ABC):
    """`outputs` are always those of the `rows` of `split`, or of all of it."""

    UNIT: ClassVar[str] = "row"  # what the counts of `per_label` are of
    IS_SHARE: ClassVar[bool] = True  # whether the headline runs from 0, all wrong, to 1
    SCORES_UNTRAINED: ClassVar[bool] = False  # whether a model that lacks the head can be scored
    NEEDS_HEAD: ClassVar[bool] = False  # whether that score is then chance, and cannot be the best

    card: Card
    options: Any
    infer: Head  # what evaluation fetches: the task's `infer`, with more where the loss needs it

    # From a split to its outputs

    def encoded(self, split: Split) -> Sequence[Split]:
        """The rows that the encoder reads to score `split`, in one or more parts."""
        return [split]

    def tokens(self, split: Split, rows: np.ndarray) -> Tokens:
        return split.take(rows)

    def compacted(self, outputs: np.ndarray, split: Split, rows: np.ndarray) -> np.ndarray:
        """What scoring keeps of what `infer` gave, if it can do with less."""
        return outputs

    def collected(self, parts: Sequence[Chunks], split: Split, session: Session) -> np.ndarray:
        """An output for each row of `split`, from those of `encoded`. Every rank runs it."""
        return assembled(parts[0], len(split))

    def unpacked(self, packed: np.ndarray, split: Split) -> np.ndarray:
        """The inverse of `row_blocks.packed`, where the outputs differ in size."""
        return packed

    # Metrics

    @property
    def names(self) -> tuple[str, ...]:
        """Those of its spec's metrics that this model has, the headline first."""
        return self.card.spec.metrics

    @property
    def absent_label(self) -> str:
        """How `metrics` counts a label that is in neither the truth nor the predictions."""
        return "not scored"

    def title(self, metric: str) -> str:
        """What a message calls a metric."""
        return metric

    def why_undefined(self, metric: str, split: Split) -> str | None:
        """Why no model has this one of `names` on these rows, and what to do about it."""
        return None

    @abstractmethod
    def metrics(self, outputs: np.ndarray, split: Split, rows: np.ndarray) -> dict[str, Any]:
        """The scores, and the number of rows as `examples`."""

    def raw_metrics(self, outputs: np.ndarray, split: Split, rows: np.ndarray) -> dict[str, float]:
        """More scores, which no threshold changes, such as the loss. Any that is NaN is dropped."""
        return {}

    def statistics(self, outputs: np.ndarray, split: Split, rows: np.ndarray) -> np.ndarray | None:
        """[rows, n] numbers whose sums decide the headline metric. They give it an interval."""
        return None

    def headline(self, totals: np.ndarray) -> np.ndarray:
        """[resamples] that metric, from [resamples, n] sums. By default, a total over a count."""
        return totals[..., 0] / np.where(totals[..., 1] > 0, totals[..., 1], 1)

    # What the report sets beside them

    def majority(self, train: Split) -> np.ndarray | None:
        """The best answer for one who never reads the text, as numbers. The model stores it."""
        return None

    def baseline(self, majority: np.ndarray, split: Split) -> Baseline:
        """Giving that answer for every row."""
        raise NotImplementedError

    def linear_baselines(self, train: Split, splits: Mapping[str, Split]) -> dict[str, Baseline]:
        """TF-IDF with a linear model, on each of the `splits` that it can score."""
        return {}

    def mistakes(self, outputs: np.ndarray, split: Split, most: int) -> list[Mistake]:
        """The worst first."""
        return []

    def wrong_rows(
        self, outputs: np.ndarray, split: Split, rows: np.ndarray
    ) -> list[Mistake] | None:
        """Every one, with the plain names of its labels. None where rows have no such labels."""
        return None

    def confusion(self, outputs: np.ndarray, split: Split) -> np.ndarray | None:
        """[true label, predicted label] counts, over `split.labels`."""
        return None

    # The values of `card.tuned`, such as thresholds

    @property
    def choices(self) -> tuple[str, ...]:
        """The keys that training sets by `tune`."""
        return ()

    def assumed(self, split: Split) -> dict[str, Any]:
        """What `evaluate` takes where the card leaves something open. Raises for bad options."""
        return {}

    def tune(self, outputs: np.ndarray, split: Split, rows: np.ndarray) -> dict[str, Any]:
        """JSON values that suit the weights which gave these outputs."""
        return {}

    def decided(self, outputs: np.ndarray, split: Split, rows: np.ndarray) -> np.ndarray:
        """Outputs that lead to this scorer's decisions whatever values are tuned."""
        return outputs

    # How far its scores can be trusted

    @property
    def calibrates(self) -> bool:
        """Whether training sets `CALIBRATION` by `calibrate`."""
        return False

    def calibration_sample(self, split: Split) -> np.ndarray | None:
        """The rows to calibrate on, if the outputs of all would be compacted."""
        return None

    def calibrate(self, outputs: np.ndarray, split: Split, rows: np.ndarray) -> dict[str, Any]:
        """`CALIBRATION`, if these rows show that it helps. `compacted` then applies it."""
        return {}

    @property
    def promises(self) -> bool:
        """Whether training adds the values of `promise`."""
        return False

    def promise(self, outputs: np.ndarray, split: Split, rows: np.ndarray) -> dict[str, Any]:
        """As `tune`, for values that change no metric. No row was trained on; there may be none."""
        return {}

    def trust(
        self, outputs: np.ndarray, split: Split, rows: np.ndarray, fitted_here: bool
    ) -> dict[str, Any]:
        """More entries for the scores. `fitted_here` if `calibrate` or `promise` had these rows."""
        return {}

    def suspects(self, outputs: np.ndarray, split: Split, trained_on: bool) -> list[dict[str, Any]]:
        """Each row's `label`, the one `suggested`, and a `score` of how doubtful the first is."""
        raise NotImplementedError
