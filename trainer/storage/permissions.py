"""The mode of a file that quotes others: nobody may read it who could not read all of them."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

_OWNER, _GROUP, _ALL = 0o700, 0o770, 0o777


def widest_mode(target: Path, sources: Iterable[Path | None]) -> int:
    """The permission bits that `target` may have. None is a source that is not on a disk."""
    mode, folders, group = _ALL, set[Path](), _group_of(target)
    for source in sources:
        if source is None:
            return _OWNER
        real = Path(os.path.realpath(source))
        mode &= _admitted(real, stat.S_IROTH, group)
        folders.update(real.parents)
    for folder in folders - set(target.parents):  # A folder above both guards both alike.
        mode &= _admitted(folder, stat.S_IXOTH, group)
    return mode


def _admitted(path: Path, right: int, group: int) -> int:
    """Who has a `right` on `path`: all, `group`, or for all we know only its owner."""
    with suppress(OSError):
        found = path.stat()
        by_group = found.st_mode & right << 3
        if by_group and found.st_mode & right:
            return _ALL
        if by_group and found.st_gid == group and not _has_access_list(path):
            return _GROUP
    return _OWNER


def _has_access_list(path: Path) -> bool:
    """With one, the group's bits are only a limit for the users whom it names."""
    with suppress(OSError):
        return "system.posix_acl_access" in os.listxattr(path)
    return False


def _group_of(target: Path) -> int:
    """The group that the system will give a new file."""
    for folder in target.parents:
        # Another thread may remove an empty folder at any moment, so look only once.
        with suppress(FileNotFoundError, NotADirectoryError):
            found = folder.stat()
            return found.st_gid if found.st_mode & stat.S_ISGID else os.getegid()
    return os.getegid()
