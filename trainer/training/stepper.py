"""Run updates on this rank's micro-batches, in step with the other ranks."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from trainer import console
from trainer.distributed.session import Session
from trainer.errors import UsageError
from trainer.machine.quiet import tf
from trainer.nn import kernel_check
from trainer.nn.inputs import Feed
from trainer.training.exchange import waited
from trainer.training.feeds import Batch, MicroStep
from trainer.training.graph import TrainingGraph
from trainer.training.job import Learning
from trainer.training.optimiser import learning_rate
from trainer.training.state import State
from trainer.training.update import PlainUpdate

MOST_SKIPPED_IN_A_ROW = 5


class Requests(NamedTuple):
    stop: bool
    save: bool


@dataclass(frozen=True)
class Outcome:
    """Of one step. The same on every rank, but for `waited`."""

    loss: float
    learning_rate: float
    grad_norm: float
    loss_scale: float  # after it
    waited: float  # seconds from this rank's last gradient to the end of the exchange


class Stepper(ABC):
    MOST_AT_ONCE = 1
    at_once = 1  # the steps that `run` should get next. It is the same on every rank.

    def __init__(self, job: Learning, graph: TrainingGraph, session: Session) -> None:
        self._job, self._graph, self._session = job, graph, session

    @abstractmethod
    def run(
        self, batches: Sequence[Batch], state: State, wanted: Callable[[], Requests], trace: Any
    ) -> tuple[list[Outcome], Requests]:
        """Advance `state` through `batches`. What any one rank has `wanted` comes back to all."""

    def _rate(self, step: int) -> float:
        return learning_rate(self._job.settings.optimiser, step, self._job.steps)

    def _cache_feed(
        self,
        batch: Batch,
        micro: MicroStep,
        cached: Sequence[np.ndarray],
        fetch: Callable[[MicroStep, tf.Tensor], np.ndarray],
    ) -> Feed:
        """What a gradient cache adds to a feed. `cached` is empty for the first micro-batch."""
        if (cache := self._graph.cache) is None:
            return {}
        if cached:
            return cache.feed_later(cached[0][micro.slots])
        assert batch.whole is not None
        later, slots = batch.micro_steps[1:], [each.slots for each in batch.micro_steps]
        kept = [fetch(each, cache.outputs)[: len(each.slots)] for each in later]
        return cache.feed_first(batch.whole, slots, kept, batch.is_idle)

    def _advance(
        self, state: State, loss: float, norm: float, squares: np.ndarray, idle_decay: float
    ) -> None:
        if math.isfinite(norm):
            state.applied(idle_decay, self._job.tuning.precision == "fp16")
        else:
            self._skip(state, loss, squares)
        if self._job.settings.optimiser.ema_decay:
            state.averaged(self._graph.average.share(state.step))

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


class PlainStepper(Stepper):
    def __init__(self, job: Learning, graph: TrainingGraph, session: Session) -> None:
        super().__init__(job, graph, session)
        given = session, graph.config, job.tuning, None, job.task.card.max_length
        job.ranks.together(lambda: kernel_check.require(*given))

    def run(
        self, batches: Sequence[Batch], state: State, wanted: Callable[[], Requests], trace: Any
    ) -> tuple[list[Outcome], Requests]:
        (batch,), graph, session = batches, self._graph, self._session
        update, optimiser, what = graph.update, graph.optimiser, f"step {batch.step}"
        assert isinstance(update, PlainUpdate)
        *earlier, last = batch.micro_steps
        weight = {graph.loss_weight: batch.loss_weight * state.loss_scale}

        def fetch(micro: MicroStep, tensor: tf.Tensor) -> np.ndarray:
            return session.run(what, tensor, micro.feed, micro.tokens)

        loss, cached = 0.0, list[np.ndarray]()
        for number, micro in enumerate(earlier):  # gradient accumulation
            add = update.accumulator.later if number else update.accumulator.first
            to_cache = [graph.cache.gradients] if graph.cache and not number else []
            feed = micro.feed | weight | self._cache_feed(batch, micro, cached, fetch)
            part, _, *found = session.run(what, [graph.loss, add, *to_cache], feed, micro.tokens)
            loss += part
            cached += found

        rate, idle = self._rate(batch.step), state.idle_norm * state.idle_scale
        feed = last.feed | weight | optimiser.feed(rate, state.updates + 1, state.loss_scale, idle)
        feed |= self._cache_feed(batch, last, cached, fetch)
        feed |= {update.accumulator.has_earlier: bool(earlier), update.status: [loss, *wanted()]}
        feed |= {update.loss_scale: state.loss_scale}
        fetches = [update.summed_status, optimiser.norm, optimiser.squares, update.exchange.times]
        (summed, *agreed), norm, squares, times, trust, _ = session.run(
            what, [*fetches, optimiser.trust, update.apply], feed, last.tokens, trace
        )

        loss = float(summed) / max(batch.terms, 1)
        self._advance(state, loss, norm, squares, optimiser.idle_decay(rate, trust))
        graph.average.add(session, state.step)
        outcome = Outcome(loss, rate, float(norm), state.loss_scale, waited(times))
        return [outcome], Requests(*(votes > 0 for votes in agreed))
