"""What a launcher (horovodrun, mpirun) has told this process, read without loading Horovod."""

from __future__ import annotations

import functools
import os
from pathlib import Path
from typing import TextIO

_LAUNCHERS = {"horovodrun", "mpirun", "mpiexec", "orterun", "prterun"}


def _first(*names: str) -> int | None:
    values = (os.environ.get(name, "") for name in names)
    return next((int(value) for value in values if value.isdigit()), None)


def launched_size() -> int | None:
    """The number of ranks that were started, or None when this process was started by itself."""
    return _first("HOROVOD_SIZE", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE")


def rank() -> int:
    return _first("HOROVOD_RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK") or 0


def local_rank() -> int:
    return _first("HOROVOD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID") or 0


def local_size() -> int:
    return _first("HOROVOD_LOCAL_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS") or 1


@functools.cache
def terminal() -> TextIO | None:
    """The launcher's terminal, if it has one and is on this machine.

    Ranks write to pipes, and the launcher puts a prefix before each piece of their output, which
    would garble a progress bar.
    """
    return _stream(2, terminal_only=True)


def standard_output() -> TextIO | None:
    """The launcher's standard output, where JSON can go without a prefix on each line."""
    return _stream(1, terminal_only=False)


def _stream(descriptor: int, terminal_only: bool) -> TextIO | None:
    if launched_size() is None:
        return None
    try:
        process = Path("/proc", str(os.getppid()))
        while True:
            words = (process / "cmdline").read_text(errors="replace").split("\0")
            if _LAUNCHERS & {os.path.basename(word) for word in words[:2]}:
                break
            parent = (process / "stat").read_text(errors="replace").rpartition(")")[2].split()[1]
            process = Path("/proc", parent)
        link = process / "fd" / str(descriptor)
        is_terminal = os.readlink(link).startswith(("/dev/pts/", "/dev/tty"))
        if "--output-filename" in words or (terminal_only and not is_terminal):
            return None
        if descriptor == 1 and link.is_file() and link.samefile(process / "fd/2"):
            return None  # With `> log 2>&1`, the launcher would write over what is appended.
        flags = os.O_WRONLY | os.O_APPEND | os.O_NOCTTY
        return open(os.open(link, flags), "w", encoding="utf-8", errors="replace")
    except OSError:
        return None
