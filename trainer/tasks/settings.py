"""The options that belong to tasks. `TASKS` says which task takes which."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from trainer.settings import setting


def crf_device_setting() -> Any:
    return setting(
        "auto",
        "where a CRF computes: auto is with the rest of the model",
        choices=("auto", "cpu"),
        free=True,
    )


@dataclass(frozen=True)
class RecipeSettings:
    TITLE = "Recipe"

    loss: str = setting(
        "cross-entropy",
        "focal spends less on the labels that are already right",
        choices=("cross-entropy", "focal"),
    )
    focal_alpha: float = setting(0.25, "focal loss's weight on positives", above=0, below=1)
    focal_gamma: float = setting(2.0, "how much focal loss discounts easy cases", at_least=0)
    positive_weight: float = setting(
        1.0, "weigh a label's positives by its negatives for each, but at most X", at_least=1
    )
    prior_bias: bool = setting(True, "start each label's output at its frequency in train")
    oversample: int = setting(1, "repeat rows with rare labels, at most N times", at_least=1)
    tune_thresholds: bool = setting(True, "choose each label's threshold on dev, in place of 0.5")
    thresholds_from: str | None = setting(
        None, "use this run's thresholds, as for a last run on all data", metavar="DIR", path=True
    )
    rules: str | None = setting(
        None, "regular expressions that add labels", metavar="FILE", path=True
    )
    label_names: str | None = setting(
        None, "what reports call each line of --labels, one a line", metavar="FILE", path=True
    )
    mask_rate: float = setting(0.15, "share of words that mlm hides in training", above=0, below=1)
    lstm_depth: int = setting(
        2, "stacked LSTMs in bilstm-crf, of alternating directions", at_least=2
    )
    crf_device: str = crf_device_setting()
