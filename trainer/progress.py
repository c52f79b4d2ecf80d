"""Progress: a bar in a terminal, and plain periodic lines in a log."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from tqdm import tqdm

from trainer import console, launcher

# Called with the number done, a note, and whether this point deserves a line in a log.
Show = Callable[[int, str, bool], None]
_SOONEST, _LATEST = 2.0, 30.0  # seconds between two lines in a log


@contextmanager
def progress(unit: str, total: int, done: int = 0) -> Iterator[Show]:
    terminal = launcher.terminal() or (sys.stderr if sys.stderr.isatty() else None)
    if terminal is None or launcher.rank() > 0:
        yield _lines(unit, total)
        return
    layout = unit + " {n}/{total} |{bar}| {desc}"
    bar = tqdm(
        total=total, initial=done, file=terminal, bar_format=layout, dynamic_ncols=True, miniters=1
    )

    def show(done: int, note: str, notable: bool) -> None:
        bar.set_description_str(note, refresh=False)
        bar.update(done - bar.n)

    def above(line: str) -> None:
        with suppress(OSError):
            bar.write(line, file=terminal)

    with bar, console.redirected(above):
        yield show


def _lines(unit: str, total: int) -> Show:
    last = -_LATEST

    def show(done: int, note: str, notable: bool) -> None:
        nonlocal last
        if done == total or time.monotonic() - last >= (_SOONEST if notable else _LATEST):
            console.say(f"{unit} {done}/{total}  {note}")
            last = time.monotonic()

    return show
