"""All that a run has to remember, beside its weights. It is the same on every rank."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any

FIRST_LOSS_SCALE = 2.0**16
_STEPS_TO_GROW = 1000


@dataclass
class State:
    step: int = 0
    updates: int = 0  # steps that were not skipped
    idle_scale: float = 1.0  # the decay so far of the word rows that the data does not use
    idle_average: float | None = None  # the moving average of that, under --ema-decay
    idle_norm: float = 0.0  # of those rows before any decay, for LAMB
    loss_scale: float = 1.0
    steps_at_scale: int = 0
    skipped_in_a_row: int = 0
    best_step: int | None = None
    best_dev: dict[str, Any] = field(default_factory=dict)
    best_choices: dict[str, Any] = field(default_factory=dict)  # such as its thresholds
    evaluations_since_best: int = 0
    examples_per_second: float = 0.0
    loss_sum: float = 0.0  # over the steps since the last line of metrics.jsonl
    loss_steps: int = 0

    def applied(self, decay: float, scaling: bool) -> None:
        self.step += 1
        self.updates += 1
        self.idle_scale *= 1 - decay
        self.skipped_in_a_row = 0
        self.steps_at_scale += 1
        if scaling and self.steps_at_scale >= _STEPS_TO_GROW:
            self.loss_scale, self.steps_at_scale = min(self.loss_scale * 2, 2.0**24), 0

    def add_loss(self, loss: float, ends_line: bool) -> float:
        """Add a step's loss, if it is finite, and return the mean since the last logged line."""
        if math.isfinite(loss):
            self.loss_sum, self.loss_steps = self.loss_sum + loss, self.loss_steps + 1
        mean = self.loss_sum / self.loss_steps if self.loss_steps else math.nan
        if ends_line:
            self.loss_sum, self.loss_steps = 0.0, 0
        return mean

    def averaged(self, share: float) -> None:
        self.idle_average = (1 - share) * (self.idle_average or 0.0) + share * self.idle_scale

    @property
    def saved_idle_scale(self) -> float:
        """What a model that is saved now has left of the word rows that the data does not use."""
        return self.idle_scale if self.idle_average is None else self.idle_average

    def skipped(self) -> None:
        """Record a skipped step. Overflow at a loss scale above 1 is routine, so not counted."""
        self.step += 1
        self.skipped_in_a_row += self.loss_scale == 1
        self.loss_scale, self.steps_at_scale = max(self.loss_scale / 2, 1.0), 0

    def evaluated(
        self, dev: dict[str, Any], choices: dict[str, Any], metric: str, lower_is_better: bool
    ) -> bool:
        """Record an evaluation, and return whether it is the new best. NaN never is."""
        sign = -1 if lower_is_better else 1
        now, best = dev.get(metric, math.nan), self.best_dev.get(metric)
        if not math.isfinite(now) or (best is not None and sign * now <= sign * best):
            self.evaluations_since_best += 1
            return False
        self.best_step, self.best_dev, self.best_choices = self.step, dev, choices
        self.evaluations_since_best = 0
        return True

    def out_of_patience(self, patience: int | None) -> bool:
        return patience is not None and self.evaluations_since_best >= patience
