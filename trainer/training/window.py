"""A run of compiled steps that the host starts one after the other, without waiting for any.

The host sends the numbers for all of them first, as they will be if none is skipped, and reads
their results last. After a step that is skipped, the others change nothing, and are started again.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from trainer.machine.quiet import tf
from trainer.nn.inputs import Feed
from trainer.nn.parameters import variable
from trainer.training.optimiser import Schedule

MOST_STEPS = 32


class Result(NamedTuple):
    """Of one step on one rank."""

    loss: float
    norm: float
    idle_scale: float
    squares: np.ndarray


class Window:
    """Adds its variables to the current graph."""

    def __init__(self) -> None:
        self._numbers = variable("window/numbers", [MOST_STEPS, len(Schedule._fields) + 1])
        self._state = variable("window/state", [3])
        self._starts = self._numbers.initial_value, self._state.initial_value
        self._at, self._halted, self._idle_scale = tf.unstack(self._state.read_value())
        row = tf.gather(self._numbers.read_value(), tf.cast(self._at, tf.int32))
        *numbers, share = tf.unstack(row)
        given = Schedule(*numbers)
        self.loss_scale = given.loss_scale
        # With a loss scale that is no number, the norm is none either, and the update is skipped.
        self.schedule = given._replace(
            loss_scale=tf.where(self._halted > 0, np.nan, given.loss_scale),
            idle_norm=given.idle_norm * self._idle_scale,
        )
        self.share = tf.where(self._halted > 0, 0.0, share)  # of the new weights in their average

    def recorded(
        self, loss: tf.Tensor, norm: tf.Tensor, idle_kept: tf.Tensor, squares: tf.Tensor
    ) -> dict[tf.Variable, tf.Tensor]:
        """The variables' values after a step with these results."""
        idle_scale = self._idle_scale * idle_kept
        row = tf.concat([[loss, norm, idle_scale], squares], 0)
        self._results = variable("window/results", [MOST_STEPS, row.shape[0]])
        self.results = self._results.read_value()
        self.open = [each.initializer for each in (self._numbers, self._state, self._results)]
        here = tf.equal(np.arange(MOST_STEPS, dtype=np.float32)[:, None], self._at)
        halted = tf.cast(~tf.math.is_finite(norm), tf.float32)
        return {
            self._results: tf.where(here, row, self.results),
            self._state: tf.stack([self._at + 1, halted, idle_scale]),
        }

    def feed(self, steps: Sequence[tuple[Schedule[float], float]], idle_scale: float) -> Feed:
        """For `open`: each step's schedule and share. With no steps, any that runs does nothing."""
        numbers = np.ones(self._numbers.shape, np.float32)
        for row, (schedule, share) in zip(numbers, steps, strict=False):
            row[:] = *schedule, share
        state = [0, float(not steps), idle_scale]
        return dict(zip(self._starts, (numbers, state), strict=True))


def results(fetched: np.ndarray) -> list[Result]:
    return [Result(*row[:3].tolist(), row[3:]) for row in fetched]  # type: ignore[call-arg]
