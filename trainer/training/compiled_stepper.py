"""Run compiled steps, a window at a time. The host waits only at the end of a window."""

from __future__ import annotations

import copy
import math
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from trainer.distributed.session import Session
from trainer.machine.quiet import tf
from trainer.nn.compiled.plan import Call
from trainer.nn.inputs import Feed
from trainer.training import exchange, window
from trainer.training.compiling import compile_call
from trainer.training.feeds import Batch, MicroStep
from trainer.training.graph import TrainingGraph
from trainer.training.job import Learning
from trainer.training.meter import WARM_UP_STEPS
from trainer.training.state import State
from trainer.training.stepper import Outcome, Requests, Stepper
from trainer.training.update import CompiledUpdate

_WINDOW_SECONDS = 0.2  # So long may it take to hear a request to stop.


class CompiledStepper(Stepper):
    MOST_AT_ONCE = window.MOST_STEPS

    def __init__(self, job: Learning, graph: TrainingGraph, session: Session) -> None:
        super().__init__(job, graph, session)
        assert isinstance(graph.update, CompiledUpdate)
        self._update, self._steps = graph.update, 0

    def run(
        self, batches: Sequence[Batch], state: State, wanted: Callable[[], Requests], trace: Any
    ) -> tuple[list[Outcome], Requests]:
        outcomes: list[Outcome] = []
        while left := batches[len(outcomes) :]:
            began = time.perf_counter()
            results, waits = self._run_window(left, state, trace)
            pace = (time.perf_counter() - began) / len(left)
            mine = [result.loss for result in results], wanted(), pace
            losses, requests, paces = zip(*self._job.ranks.gather(mine), strict=True)
            self._steps += len(left)
            if self._steps > WARM_UP_STEPS:
                fitting = max(1, int(_WINDOW_SECONDS / max(paces)))
                self.at_once = min(fitting, 2 * self.at_once, self.MOST_AT_ONCE)
            for batch, result, *rest in zip(left, results, waits, *losses, strict=True):
                waited, loss = rest[0], sum(rest[1:]) / max(batch.terms, 1)
                idle_decay = 1 - result.idle_scale / state.idle_scale if state.idle_scale else 0.0
                self._advance(state, loss, result.norm, result.squares, idle_decay)
                rate = self._rate(batch.step)
                outcomes.append(Outcome(loss, rate, result.norm, state.loss_scale, waited))
                if not math.isfinite(result.norm):  # The steps after it have changed nothing.
                    self.at_once = 1
                    break
        return outcomes, Requests(*map(any, zip(*requests, strict=True)))

    def _run_window(
        self, batches: Sequence[Batch], state: State, trace: Any
    ) -> tuple[list[window.Result], list[float]]:
        graph, update, session = self._graph, self._update, self._session
        micro_steps = [micro for batch in batches for micro in batch.micro_steps]
        for micro in micro_steps:
            compile_call(graph, session, _call(micro), len(micro.slots), micro.tokens)
        expected, numbers = copy.copy(state), []
        for batch in batches:
            given = self._rate(batch.step), expected.updates + 1, expected.loss_scale
            schedule = graph.optimiser.schedule(*given, state.idle_norm)
            numbers.append((schedule, graph.average.share(batch.step)))
            expected.applied(0.0, self._job.tuning.precision == "fp16")
        filling, spans = update.queue.feeds([_call(micro).packed for micro in micro_steps])
        feed = filling | update.window.feed(numbers, state.idle_scale)
        session.run("the batches to arrive", [update.queue.fill, update.window.open], feed)

        places = dict(zip(map(id, micro_steps), spans, strict=True))
        waits = [self._start(batch, places, trace) for batch in batches]
        fetched = session.run(f"step {batches[-1].step}", update.window.results)
        return window.results(fetched[: len(batches)]), waits

    def _start(self, batch: Batch, places: Mapping[int, Feed], trace: Any) -> float:
        """Start a step's programs. Returns how long it waited for the other ranks."""
        cache, cached = self._graph.cache, list[np.ndarray]()

        def run(micro: MicroStep, wanted: Sequence[tf.Tensor], more: Feed | None) -> list[Any]:
            """Without `more`, the programs run only as far as `wanted`."""
            plan, _, layout, loose = _call(micro)
            bound = plan.bound(layout)
            fetches = [[bound.copies[x] for x in wanted], [] if more is None else bound.calls[-1]]
            feed = bound.feed(loose | (more or {})) | places[id(micro)]
            traced = trace if micro is batch.micro_steps[-1] else None
            return self._session.run(f"step {batch.step}", fetches, feed, micro.tokens, traced)[0]

        def fetch(micro: MicroStep, tensor: tf.Tensor) -> np.ndarray:
            return run(micro, [tensor], None)[0]

        *earlier, last = batch.micro_steps
        for micro in earlier:
            to_cache = [cache.gradients] if cache and not cached else []
            cached += run(micro, to_cache, self._cache_feed(batch, micro, cached, fetch))
        more = self._cache_feed(batch, last, cached, fetch)
        return exchange.waited(run(last, self._update.exchange.times, more))


def _call(micro: MicroStep) -> Call:
    assert micro.call is not None
    return micro.call
