"""Writes in the background, so that neither a slow disk nor an outage holds training up."""

from __future__ import annotations

import atexit
import math
import threading
import time
from collections.abc import Callable

from trainer import console, storage
from trainer.errors import TrainerError

_LONGEST_PAUSE = 20.0
_EXIT_SECONDS = 10.0


class BackgroundWriter:
    """A thread that runs one write at a time. A newer write replaces a queued one of its kind."""

    def __init__(self, name: str) -> None:
        self.failure: BaseException | None = None
        self._waiting: dict[str, Callable[[], None]] = {}
        self._busy = self._in_outage = self._exiting = False
        self._give_up_after = math.inf
        self._changed = threading.Condition()
        threading.Thread(target=self._work, name=name, daemon=True).start()
        atexit.register(self._exit)

    def submit(self, kind: str, job: Callable[[], None]) -> None:
        with self._changed:
            self._waiting[kind] = job
            self._changed.notify_all()

    def settle(self) -> None:
        """Wait until all is stored, but not through an outage. `finish` reports any failure."""
        with self._changed:
            self._changed.wait_for(
                lambda: self.failure or self._in_outage or not (self._waiting or self._busy)
            )

    def finish(self, outage_timeout: float) -> None:
        """Wait until all is stored, or raise what prevented it."""
        with self._changed:
            self._give_up_after = time.monotonic() + outage_timeout
            self._changed.wait_for(lambda: self.failure or not (self._waiting or self._busy))
        if self.failure:
            raise self.failure

    def _exit(self) -> None:
        """Let the write under way end. Python aborts if it exits around a thread in native code."""
        with self._changed:
            self._exiting = True
            self._changed.wait_for(lambda: self.failure or not self._busy, _EXIT_SECONDS)

    def _work(self) -> None:
        pause = 0.0
        try:
            while True:
                pause = self._do_next(pause)
        except BaseException as error:  # Raised again by `finish`, in the thread that can act.
            with self._changed:
                self.failure = error
                self._changed.notify_all()

    def _do_next(self, pause: float) -> float:
        """Run the next write, and return the pause before another: zero unless in an outage."""
        time.sleep(max(0.0, min(pause, self._give_up_after - time.monotonic())))
        with self._changed:
            self._busy = False
            self._changed.notify_all()
            self._changed.wait_for(lambda: self._waiting and not self._exiting)
            kind = next(iter(self._waiting))
            job, self._busy = self._waiting.pop(kind), True
        try:
            job()
        except storage.Unavailable as outage:
            if time.monotonic() >= self._give_up_after:
                raise TrainerError(f"the {kind} could not be stored: {outage}") from None
            if not pause:
                console.warn(f"the {kind} is not stored yet, and will be tried again: {outage}")
            with self._changed:
                self._waiting.setdefault(kind, job)
                self._in_outage = True
                self._changed.notify_all()
            return min(2 * pause + 0.5, _LONGEST_PAUSE)
        self._in_outage = False
        if pause:
            console.say(f"The output can be reached again, and the {kind} is stored.")
        return 0.0
