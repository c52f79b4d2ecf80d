"""Run a program that may hang or crash, and survive it."""

from __future__ import annotations

import json
import os
import resource
import signal
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from trainer import launcher


@dataclass(frozen=True)
class Outcome:
    status: int | None  # None if the time ran out; below 0 for a signal
    output: str
    errors: str

    def documents(self) -> list[dict[str, Any]]:
        """The JSON objects among the lines printed. Native libraries print there too."""
        found = []
        for line in self.output.splitlines():
            with suppress(ValueError):
                found.append(json.loads(line))
        return [document for document in found if isinstance(document, dict)]

    def ending(self) -> str:
        if self.status is None:
            return "hung"
        if self.status < 0:
            return f"was killed ({signal.strsignal(-self.status)})"
        return f"exited with status {self.status}"

    def last_line(self) -> str:
        return (self.errors.strip() or self.output.strip()).rpartition("\n")[2][:300].rstrip(".")


def run(
    command: Sequence[str | Path], seconds: float, settings: Mapping[str, str] | None = None
) -> Outcome:
    env = launcher.environment_for_child()
    env |= {"PYTHONFAULTHANDLER": "1", **(settings or {})}
    # Files, not pipes: a process stuck in a driver cannot be killed, and never closes a pipe.
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
        try:
            process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=output, stderr=errors, env=env
            )
        except OSError as error:
            return Outcome(127, "", str(error.strerror))
        try:
            status = process.wait(seconds)
        except subprocess.TimeoutExpired:
            status = None
            _abort(process)
        finally:
            process.kill()
        return Outcome(status, _text(output), _text(errors))


@contextmanager
def variables(**values: str) -> Iterator[None]:
    """Set environment variables within the block."""
    before = {name: os.environ[name] for name in values if name in os.environ}
    os.environ.update(values)
    try:
        yield
    finally:
        for name in values:
            del os.environ[name]
        os.environ.update(before)


def _abort(process: subprocess.Popen) -> None:
    """End the process and its children. Python, on SIGABRT, first prints where it stood."""
    import psutil

    with suppress(OSError, AttributeError):  # Only Linux has prlimit.
        resource.prlimit(process.pid, resource.RLIMIT_CORE, (0, 0))
    children = []
    with suppress(psutil.Error):
        children = psutil.Process(process.pid).children(recursive=True)
    process.send_signal(signal.SIGABRT)
    with suppress(subprocess.TimeoutExpired):
        process.wait(5)
    for child in children:
        with suppress(psutil.Error):
            child.kill()


def _text(file: IO[bytes]) -> str:
    file.seek(0)
    return file.read().decode(errors="replace")
