"""Progress: a bar in a terminal, and plain periodic lines in a log."""

from __future__ import annotations

import math
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from tqdm import tqdm

from trainer import console, launcher

# Called with the number done, a note, and whether this point deserves a line in a log.
Show = Callable[[int, str, bool], None]
Report = Callable[[int, int, float, float], None]  # a step, all steps, the loss, the seconds left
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


@contextmanager
def row_progress(
    total: int, compile_seconds: Callable[[], float]
) -> Iterator[Callable[[int], None]]:
    seconds = _stopwatch(compile_seconds)

    def advance(done: int) -> None:
        if not done:
            return
        rate = done / seconds()
        show(done, f"{rate:,.1f} rows/s  {console.duration((total - done) / rate)} left", True)

    with progress("row", total) as show:
        yield advance


@contextmanager
def part_progress(
    total: int, before: int, report: Report, compile_seconds: Callable[[], float]
) -> Iterator[Callable[[int, int], None]]:
    """Where the rows have not been counted. It takes the rows and the parts that are new."""
    seconds = _stopwatch(compile_seconds)

    def advance(rows: int, parts: int) -> None:
        note = f"{console.count(rows, 'row')}  {rows / seconds():,.1f} rows/s"
        if parts:
            left = seconds() * (total - before - parts) / parts
            note += f"  {console.duration(left)} left"
            report(int(before + parts), total, math.nan, left)
        show(before + parts, note, True)

    with progress("part", total, before) as show:
        yield advance


def _stopwatch(compile_seconds: Callable[[], float]) -> Callable[[], float]:
    """Time spent compiling is shown, and stays out of the rate and the time left."""
    began, said = time.perf_counter(), 0.0

    def seconds() -> float:
        nonlocal said
        if compile_seconds() > said:
            console.say(f"Compiled in {console.duration(compile_seconds() - said)}.")
            said = compile_seconds()
        return time.perf_counter() - began - said

    return seconds


def _lines(unit: str, total: int) -> Show:
    last = -_LATEST

    def show(done: int, note: str, notable: bool) -> None:
        nonlocal last
        if done == total or time.monotonic() - last >= (_SOONEST if notable else _LATEST):
            console.say(f"{unit} {done}/{total}  {note}")
            last = time.monotonic()

    return show
