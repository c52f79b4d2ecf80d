"""Messages for people. All go to standard error, and under a launcher only rank 0 speaks."""

from __future__ import annotations

import codecs
import json
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TextIO

from trainer import launcher
from trainer.errors import TrainerError


def _to_stderr(line: str) -> None:
    stream = launcher.terminal() or sys.stderr
    with suppress(OSError):  # A launcher that has died must not keep its ranks from saving.
        stream.write(line + "\n")  # One write, so that lines of several ranks do not interleave.
        stream.flush()


_writers: list[Callable[[str], None]] = [_to_stderr]
_collectors: list[list[str]] = []


def say(message: str, *, any_rank: bool = False) -> None:
    """Print a message on rank 0, or on whichever rank this is if only that rank can know it."""
    if any_rank or launcher.rank() == 0:
        _writers[-1](message)


def warn(message: str, *, any_rank: bool = False) -> None:
    for warnings in _collectors:
        warnings.append(message)
    say(f"warning: {message}", any_rank=any_rank)


@contextmanager
def collected_warnings() -> Iterator[list[str]]:
    """A list that gets each warning given meanwhile. They are still printed."""
    _collectors.append([])
    try:
        yield _collectors[-1]
    finally:
        _collectors.pop()


def result(text: str, stream: TextIO | None = None) -> None:
    """Print what a script will parse. By default it bypasses a launcher, and so has no prefix."""
    stream = stream or launcher.standard_output() or sys.stdout
    encoding = stream.encoding or "utf-8"  # An ASCII locale cannot show every label.
    try:
        print(text.encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True)
    except BrokenPipeError:
        raise
    except OSError as error:
        with suppress(OSError):  # Or Python tries the same write again as it exits.
            stream.close()
        raise TrainerError(
            f"cannot write to standard output ({error.strerror}). If it goes to a file, free some "
            "space or choose another disk."
        ) from None


def json_result(document: object) -> None:
    """As valid JSON in any locale: where that is not UTF-8, with escapes for all but ASCII."""
    encoding = (launcher.standard_output() or sys.stdout).encoding or "utf-8"
    result(json.dumps(document, indent=2, ensure_ascii=codecs.lookup(encoding).name != "utf-8"))


@contextmanager
def redirected(write: Callable[[str], None]) -> Iterator[None]:
    """Send messages through `write`, so that they appear above a progress bar and not inside it."""
    _writers.append(write)
    try:
        yield
    finally:
        _writers.remove(write)


def duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours}h{minutes:02}m" if hours else f"{minutes}m{rest:02}s" if minutes else f"{rest}s"


def count(number: int, noun: str) -> str:
    """`1 row`, `7,146 rows`."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
