"""Speed, time left, and where the time goes."""

from __future__ import annotations

import itertools
import time
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from trainer import console
from trainer.training.feeds import Batch

WARM_UP_STEPS = 2  # They optimise the graph and grow the memory pools.
JUDGED_STEPS = 5  # after those, to tell what a step waits for
_ACTIVITIES = ("compute", "waiting", "input", "evaluation", "saving")


class Work(NamedTuple):
    rows: float = 0
    tokens: float = 0
    seconds: float = 0

    @staticmethod
    def total(parts: Iterable[Work]) -> Work:
        return Work(*map(sum, zip(*parts, strict=True)))


class Meter:
    """A step's time is all that passes between two steps' ends, but for evaluation and saving."""

    def __init__(self, steps: int, eval_every: int, dev_rows: int, compile_seconds: float) -> None:
        self._last_step, self._eval_every, self._dev_rows = steps, eval_every, dev_rows
        self.seconds: dict[str, float] = dict.fromkeys(_ACTIVITIES, 0.0)
        if compile_seconds:
            self.seconds["compiling"] = compile_seconds
        self._last = time.perf_counter()
        self._steps = self._evaluations = 0
        self._recent: deque[Work] = deque(maxlen=50)
        self._steady = self._unlogged = Work()
        self.first_steps: list[tuple[float, float]] = []  # each one's seconds, and those waited

    def arrived(self, batches: Iterator[Batch], count: int) -> list[Batch]:
        began = time.perf_counter()
        found = list(itertools.islice(batches, count))
        waited = time.perf_counter() - began
        self.seconds["input"] += waited
        self.seconds["compute"] -= waited
        return found

    @contextmanager
    def paused(self, activity: str) -> Iterator[None]:
        began = time.perf_counter()
        yield
        seconds = time.perf_counter() - began
        self.seconds[activity] += seconds
        self._last += seconds
        self._evaluations += activity == "evaluation"

    def lap(self) -> float:
        """The seconds that the steps since the last call took together."""
        before, self._last = self._last, time.perf_counter()
        return self._last - before

    def stepped(self, batch: Batch, seconds: float, waited: float) -> None:
        work = Work(batch.rows, batch.tokens, seconds)
        self.seconds["compute"] += work.seconds - waited
        self.seconds["waiting"] += waited
        self._steps += 1
        if WARM_UP_STEPS < self._steps <= WARM_UP_STEPS + JUDGED_STEPS:
            self.first_steps.append((seconds, waited))
        if self._steps <= WARM_UP_STEPS + 1:
            self._recent.clear()
            self._steady = Work()
        self._recent.append(work)
        self._steady = Work.total([self._steady, work])
        self._unlogged = Work.total([self._unlogged, work])

    def taken_first_steps(self) -> list[tuple[float, float]]:
        taken, self.first_steps = self.first_steps, []
        return taken

    @property
    def examples_per_second(self) -> float:
        return self._steady.rows / self._steady.seconds

    def since_last_asked(self) -> dict[str, float]:
        work, self._unlogged = self._unlogged, Work()
        return {
            "examples_per_second": round(work.rows / work.seconds, 3),
            "tokens_per_second": round(work.tokens / work.seconds, 1),
        }

    def seconds_left(self, step: int) -> float:
        last, every, recent = self._last_step, self._eval_every, Work.total(self._recent)
        left = (last - step) * recent.seconds / len(self._recent)
        if self._dev_rows and step < last:
            # Until one is timed, a row's forward pass is taken as a third of its training.
            guess = self._dev_rows * recent.seconds / recent.rows / 3
            each = self.seconds["evaluation"] / self._evaluations if self._evaluations else guess
            left += each * (1 + (last - 1) // every - step // every)
        return left

    def note(self, step: int) -> str:
        recent, left = Work.total(self._recent), self.seconds_left(step)
        return (
            f"{recent.rows / recent.seconds:.1f} examples/s  "
            f"{recent.tokens / recent.seconds:,.0f} tokens/s  {console.duration(left)} left"
        )
