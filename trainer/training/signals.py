"""Turn SIGTERM, SIGHUP and Ctrl-C into a request to save a checkpoint and stop."""

from __future__ import annotations

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType


@contextmanager
def stop_request() -> Iterator[threading.Event]:
    """Yields an event that any of them sets. A second Ctrl-C exits at once."""
    requested, seen = threading.Event(), set()

    def handle(number: int, frame: FrameType | None) -> None:
        if number == signal.SIGINT and number in seen:
            os._exit(1)
        seen.add(number)
        requested.set()

    numbers = [signal.SIGTERM, signal.SIGINT]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # Under nohup, the run goes on.
        numbers.append(signal.SIGHUP)
    before = {number: signal.signal(number, handle) for number in numbers}
    try:
        yield requested
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
