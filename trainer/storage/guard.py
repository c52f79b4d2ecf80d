"""What a command may replace: nothing without `--overwrite`, and never a file that it reads."""

from __future__ import annotations

import posixpath
import stat
from collections.abc import Hashable, Iterable, Mapping
from contextlib import suppress

from trainer.errors import UsageError
from trainer.storage import disk, paths
from trainer.storage.stores import store_for

Reads = Mapping[str, Iterable[str]]  # the files that a command reads, by the flag that names them


def check_output(outputs: Iterable[str], reads: Reads, *, overwrite: bool) -> None:
    """Raise unless these files may be written. A pipe or a device holds nothing to replace."""
    present = [path for path in outputs if _is_present(path)]
    check_not_read(present, reads)
    for path in () if overwrite else present:
        if paths.is_remote(path) or not disk.is_stream(path):
            raise UsageError(
                f"{path} exists. Add --overwrite to replace it, or choose another --output."
            )


def check_not_read(doomed: Iterable[str], reads: Reads) -> None:
    """Raise if a file that would be replaced or deleted is one of `reads`, by whatever name."""
    found = {key: path for path in doomed if (key := _identity(path))}
    for flag, files in reads.items() if found else ():
        for file in files:
            if path := found.get(_identity(file)):
                raise UsageError(
                    f"--output would replace {path}, which is being read as {flag}. "
                    "Choose another --output."
                )


def _is_present(path: str) -> bool:
    return store_for(path).is_file(path if paths.is_remote(path) else str(disk.real(path)))


def _identity(path: str) -> Hashable:
    """What all names of one stored file share. None for a missing file, a pipe or a device."""
    if paths.is_remote(path):
        return posixpath.normpath(path)  # Some stores read `a//b` and `a/./b` as `a/b`.
    with suppress(OSError):
        found = disk.real(path).stat()
        return (found.st_dev, found.st_ino) if stat.S_ISREG(found.st_mode) else None
    return None
