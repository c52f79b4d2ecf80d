"""Files on a disk, written so that a crash leaves the old file or the new one."""

from __future__ import annotations

import errno
import os
import re
import secrets
import shutil
import stat
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from trainer.errors import TrainerError, UsageError
from trainer.storage import paths, permissions
from trainer.storage.errors import Unavailable

_MISSING = (FileNotFoundError, NotADirectoryError)
_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_TRANSIENT = (errno.ESTALE, errno.ETIMEDOUT, errno.ENOTCONN)  # A network file system is away.
_FIXES = {
    errno.EACCES: "Change its permissions, or choose another path.",
    errno.EPERM: "Change its permissions, or choose another path.",
    errno.EROFS: "Choose a path on a writable disk.",
    errno.EISDIR: "Give the path of a file.",
    errno.ENOTDIR: "A file stands where the path needs a folder; choose another path.",
    errno.EEXIST: "A file stands where the path needs a folder; choose another path.",
    errno.ENOENT: "Check the path.",
    errno.ELOOP: "Repair the link, or choose another path.",
    errno.ENAMETOOLONG: "Choose a shorter name.",
}
# The files behind names such as `<train>`, which stand for data that was given from Python.
ALIASES: dict[str, Path] = {}


def resolve(path: str) -> Path:
    """The local path, with `~` expanded: no shell does that in a job file or `--flag=~/x`."""
    paths.check_local(path)
    return ALIASES.get(path) or Path(os.path.expanduser(path))


def real(path: str) -> Path:
    """Where a write to `path` lands, after its links and any `missing/..`."""
    return Path(os.path.realpath(resolve(path)))


def is_temporary(name: str) -> bool:
    """Whether `name` is that of an unfinished file, such as a killed writer leaves."""
    return re.fullmatch(r"(?s)\..+\.[0-9a-f]{16}\.tmp", os.path.basename(name)) is not None


def is_stream(path: str) -> bool:
    """Whether `path` is a device, a pipe or an open descriptor, which a rename would destroy."""
    if _descriptor(path) is not None:
        return True
    mode = _mode(path)
    return mode is not None and not (stat.S_ISREG(mode) or stat.S_ISDIR(mode))


def is_file(path: str) -> bool:
    mode = _mode(path)
    return mode is not None and not stat.S_ISDIR(mode)


def exists(path: str) -> bool:
    return is_file(path) or bool(children(path))


def read(path: str) -> bytes | None:
    with _explained("read", path), suppress(*_MISSING):
        return resolve(path).read_bytes()
    return None


def write(source: BinaryIO, path: str, quotes: Iterable[str] = ()) -> None:
    with _streaming(path) if is_stream(path) else replacing(path, quotes) as file:
        shutil.copyfileobj(source, file, 1 << 20)


def children(folder: str) -> list[str]:
    with _explained("list", folder), suppress(*_MISSING), os.scandir(resolve(folder)) as entries:
        return [entry.name + "/" * entry.is_dir() for entry in entries]
    return []


def walk(folder: str) -> Iterator[str]:
    """The files below `folder`. Links to folders, which may loop, are not followed."""
    for name in children(folder):
        if not name.endswith("/"):
            yield name
        elif not resolve(paths.join(folder, name)).is_symlink():
            yield from (name + below for below in walk(paths.join(folder, name)))


def delete(path: str) -> None:
    file = resolve(path)
    with _explained("delete", path), suppress(*_MISSING):
        file.unlink()
    with suppress(OSError):
        if not file.parent.samefile("."):
            file.parent.rmdir()


def probe(path: str) -> None:
    file = resolve(path)
    with _explained("write in", os.path.dirname(path)):
        made = [folder for folder in file.parents if not folder.exists()]
        try:
            with _create(file) as opened:
                opened.write(b"x")
                _sync(opened)
            file.unlink()
        finally:
            with suppress(OSError):
                file.unlink(missing_ok=True)
                for folder in made:
                    folder.rmdir()


def unnamed_beside(path: str) -> BinaryIO:
    """A file with no name on the disk of `path`. It fails now if `path` could not be written."""
    target = real(path)
    with _explained("write", path):
        _check_is_file(path, target)
        _make_folder(target.parent)
        return tempfile.TemporaryFile(dir=target.parent)


def _check_is_file(path: str, target: Path) -> None:
    if path.endswith("/") or target.is_dir():
        raise OSError(errno.EISDIR, os.strerror(errno.EISDIR))


@contextmanager
def replacing(path: str, quotes: Iterable[str] = ()) -> Iterator[BinaryIO]:
    """Yield a new file that takes the place of `path` once the block has ended well."""
    target = real(path)  # Write through a link, not over it.
    stem = os.fsencode(target.name)[:200].decode(errors="ignore")  # Names end at 255 bytes.
    temporary = target.parent / f".{stem}.{secrets.token_hex(8)}.tmp"
    with _explained("write", path):
        _check_is_file(path, target)
        sources = (None if paths.is_remote(name) else resolve(name) for name in quotes)
        widest, earlier = permissions.widest_mode(target, sources), _mode(path)
        mode = widest & (earlier or 0o666)  # A private file stays private.
        file = _create(temporary, mode | stat.S_IRUSR)
    try:
        with filling(path):
            yield file
        with _explained("write", path):
            if not file.closed:
                file.close()
            with temporary.open("rb") as written:
                _sync(written)
            if earlier:
                with suppress(OSError):  # The umask does not apply to a file that was there.
                    temporary.chmod(mode)
            temporary.replace(target)
    except BaseException:
        with suppress(OSError):
            file.close()
        with suppress(OSError):
            temporary.unlink()
        raise
    _sync_folder(target.parent)


@contextmanager
def filling(path: str) -> Iterator[None]:
    """Explain a full disk met in the block, and leave the block's other errors alone."""
    try:
        yield
    except OSError as error:
        if error.errno not in _FULL:
            raise
        raise failure("write", path, error) from error


def failure(action: str, path: str, error: OSError) -> TrainerError:
    problem = f"cannot {action} {path}: {error.strerror or error}."
    if error.errno in _FULL:
        return TrainerError(
            f"cannot {action} {path}: the disk is full ({error.strerror}). "
            "Free some space or choose another disk, then run the same command again."
        )
    if error.errno in _FIXES:
        return UsageError(f"{problem} {_FIXES[error.errno]}")
    kind = Unavailable if error.errno in _TRANSIENT else TrainerError
    return kind(f"{problem} Check the disk or mount, then run the same command again.")


@contextmanager
def _explained(action: str, path: str) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise  # The reader has had enough, as `| head` does; that needs no message.
    except OSError as error:
        raise failure(action, path, error) from error


@contextmanager
def _streaming(path: str) -> Iterator[BinaryIO]:
    descriptor = _descriptor(path)
    with _explained("write", path):
        sys.stdout.flush()
        # Opening /dev/stdout anew would empty a file that the shell opened with `>>`.
        with open(resolve(path) if descriptor is None else os.dup(descriptor), "wb") as file:
            yield file


def _descriptor(path: str) -> int | None:
    path = os.path.abspath(path)
    found = re.fullmatch(r"/(?:dev|proc/self)/fd/(\d+)", path)
    return int(found[1]) if found else {"/dev/stdout": 1, "/dev/stderr": 2}.get(path)


def _mode(path: str) -> int | None:
    with _explained("look at", path), suppress(*_MISSING):
        return resolve(path).stat().st_mode
    return None


def _create(file: Path, mode: int = 0o666) -> BinaryIO:
    def create() -> BinaryIO:
        return open(file, "x+b", opener=lambda name, flags: os.open(name, flags, mode))

    for _ in range(100):
        with suppress(FileNotFoundError):  # `delete` in another thread may remove an empty folder.
            return create()
        with suppress(FileNotFoundError):
            _make_folder(file.parent)
    return create()


def _make_folder(folder: Path) -> None:
    if not folder.parent.exists():
        _make_folder(folder.parent)
    with suppress(FileExistsError):
        folder.mkdir()
        _sync_folder(folder.parent)


def _sync(file: BinaryIO) -> None:
    file.flush()
    try:
        os.fsync(file.fileno())
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # Some mounts have no fsync.
            raise


def _sync_folder(folder: Path) -> None:
    """Make a new name survive a power cut, on the file systems that allow it."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
