"""What a launcher (horovodrun, mpirun) has told this process, read without loading Horovod."""

from __future__ import annotations

import os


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
