"""How a download is going: a bar on a terminal, and a plain line now and then in a log."""

from __future__ import annotations

import sys
import threading
import time

from tqdm import tqdm

from trainer import console

_SECONDS_BETWEEN_LINES = 10


class Progress:
    """Shows one download. It prints on any rank, since the first to ask downloads for all."""

    def __init__(self, path: str, total: int) -> None:
        self._title, self._total, self._done = f"Downloading {path}", total, 0
        self._started = self._last_line = time.monotonic()
        self._lock = threading.Lock()
        self._bar: tqdm | None = None

    def __enter__(self) -> Progress:
        console.say(f"{self._title} ({_size(self._total)})", any_rank=True)
        if sys.stderr.isatty():
            self._bar = tqdm(total=self._total, unit="B", unit_scale=True, leave=False)
        return self

    def __exit__(self, *error: object) -> None:
        if self._bar is not None:
            self._bar.close()

    def advance(self, count: int) -> None:
        """Count bytes received. `count` is negative when a broken part starts again."""
        with self._lock:
            self._done += count
            now = time.monotonic()
            if self._bar is not None:
                self._bar.update(count)
            elif self._done > 0 and now - self._last_line >= _SECONDS_BETWEEN_LINES:
                self._last_line = now
                left = console.duration((now - self._started) * (self._total / self._done - 1))
                done = f"{self._done / self._total:.0%} of {_size(self._total)}"
                console.say(f"{self._title}: {done}, {left} left", any_rank=True)


def _size(count: int) -> str:
    return tqdm.format_sizeof(count, "B") if count >= 1000 else f"{count}B"
