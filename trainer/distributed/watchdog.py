"""Ends the process when something that should be quick never returns."""

from __future__ import annotations

import contextlib
import math
import os
import threading
import time
from collections.abc import Iterator

from trainer import console, launcher


class Watchdog:
    """A call stuck in native code cannot be interrupted, so the only way out is to exit."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self._waits: dict[int, tuple[str, float]] = {}
        if math.isfinite(seconds):
            threading.Thread(target=self._watch, name="watchdog", daemon=True).start()

    @contextlib.contextmanager
    def watching(self, what: str, at_least: float = 0) -> Iterator[None]:
        thread, limit = threading.get_ident(), max(self.seconds, at_least)
        self._waits[thread] = (what, limit)
        try:
            yield
        finally:
            del self._waits[thread]

    def _watch(self) -> None:
        # Counts its own ticks and not the clock, so a suspended job (Ctrl-Z) has not stalled.
        tick = min(1.0, self.seconds / 10)
        ages: dict[int, tuple[object, float]] = {}
        while True:
            time.sleep(tick)
            for thread, wait in self._waits.copy().items():
                known, age = ages.get(thread, (None, 0.0))
                age = age + tick if known is wait else 0.0
                ages[thread] = (wait, age)
                if age >= wait[1]:
                    _give_up(*wait)


def _give_up(what: str, seconds: float) -> None:
    console.say(
        f"error: rank {launcher.rank()} has waited {console.duration(seconds)} for {what}: a "
        "rank or its device is dead or stuck. Run the same command again to resume. If the "
        "machine is only slow, raise --stall-timeout; if it recurs, run `trainer doctor`.",
        any_rank=True,
    )
    os._exit(1)
