"""Run one update on this rank's micro-batches, in step with the other ranks."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from trainer import console
from trainer.distributed.session import Session
from trainer.errors import UsageError
from trainer.nn.inputs import Feed
from trainer.training.feeds import Batch, MicroStep
from trainer.training.graph import TrainingGraph
from trainer.training.job import Job
from trainer.training.optimiser import learning_rate
from trainer.training.state import State

MOST_SKIPPED_IN_A_ROW = 5


@dataclass(frozen=True)
class Outcome:
    """The same on every rank, but for `waited`."""

    loss: float
    learning_rate: float
    grad_norm: float
    stop: bool
    save: bool
    waited: float  # seconds from this rank's last gradient to the end of the exchange


class Stepper:
    def __init__(self, job: Job, graph: TrainingGraph, session: Session) -> None:
        self._job, self._graph, self._session = job, graph, session

    def step(
        self, batch: Batch, state: State, stop: bool, save: bool, trace: Any = None
    ) -> Outcome:
        """Advance `state`. Any one rank's `stop` or `save` comes back to all."""
        graph, settings, session = self._graph, self._job.settings, self._session
        optimiser, accumulator, what = graph.optimiser, graph.accumulator, f"step {batch.step}"
        *earlier, last = batch.micro_steps
        weight = {graph.loss_weight: last.weight * state.loss_scale / max(batch.terms, 1)}

        loss, cached = 0.0, list[np.ndarray]()
        for number, micro in enumerate(earlier):  # gradient accumulation
            add = accumulator.later if number else accumulator.first
            to_cache = [graph.cache.gradients] if graph.cache and not number else []
            feed = micro.feed | weight | self._cache_feed(batch, micro, cached)
            part, _, *found = session.run(what, [graph.loss, add, *to_cache], feed, micro.tokens)
            loss += part * last.weight
            cached += found

        rate = learning_rate(settings.optimiser, batch.step, self._job.steps)
        idle = state.idle_norm * state.idle_scale
        feed = last.feed | weight | optimiser.feed(rate, state.updates + 1, state.loss_scale, idle)
        feed |= self._cache_feed(batch, last, cached)
        feed |= {accumulator.has_earlier: bool(earlier), graph.status: [loss, stop, save]}
        fetches = [graph.summed_status, optimiser.norm, optimiser.squares, graph.times]
        status, norm, squares, times, trust, _ = session.run(
            what, [*fetches, optimiser.trust, optimiser.update], feed, last.tokens, trace
        )

        loss = float(status[0]) / max(batch.terms, 1)
        if math.isfinite(norm):
            state.applied(optimiser.idle_decay(rate, trust), self._job.tuning.precision == "fp16")
        else:
            self._skip(state, loss, squares)
        return Outcome(
            loss, rate, float(norm), status[1] > 0, status[2] > 0, max(0, times[1] - times[0])
        )

    def _cache_feed(self, batch: Batch, micro: MicroStep, cached: list[np.ndarray]) -> Feed:
        """What a gradient cache adds to a feed. `cached` is empty for the first micro-batch."""
        cache, what = self._graph.cache, f"step {batch.step}"
        if cache is None:
            return {}
        if cached:
            return cache.feed_later(cached[0][micro.slots])
        later, slots = batch.micro_steps[1:], [each.slots for each in batch.micro_steps]
        kept = [self._session.run(what, cache.outputs, each.feed, each.tokens) for each in later]
        return cache.feed_first(batch.examples, slots, kept, idle=not micro.weight)

    def _skip(self, state: State, loss: float, squares: np.ndarray) -> None:
        state.skipped()
        if not state.skipped_in_a_row:
            return
        culprits = np.flatnonzero(~np.isfinite(squares))  # in the order of the backward pass
        name = self._graph.optimiser.trained[culprits[0]].name if len(culprits) else "all weights"
        cause = f"the gradient of {name}" if math.isfinite(loss) else "the loss"
        console.warn(f"step {state.step} is skipped on all ranks: {cause} is not finite")

        def give_up() -> None:
            fp16 = ", or use --precision bf16" if self._job.tuning.precision == "fp16" else ""
            raise UsageError(
                f"{cause} was not finite on {state.skipped_in_a_row} steps in a row, up to step "
                f"{state.step}: training has diverged. Lower --learning-rate (it is "
                f"{self._job.settings.optimiser.learning_rate:g}){fp16}, and start afresh."
            )

        if state.skipped_in_a_row >= MOST_SKIPPED_IN_A_ROW:
            self._job.ranks.together(give_up)
