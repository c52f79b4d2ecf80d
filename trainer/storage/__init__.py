"""Local paths and `s3://bucket/key` behind one interface. Every function is thread-safe."""

from __future__ import annotations

import io
import os
import secrets
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from trainer.storage import disk, search
from trainer.storage.disk import is_temporary
from trainer.storage.errors import NotFound, Unavailable
from trainer.storage.guard import Reads, check_not_read, check_output
from trainer.storage.paths import is_remote, join
from trainer.storage.pieces import Piece, joined
from trainer.storage.search import expand
from trainer.storage.stores import store_for

if TYPE_CHECKING:
    from trainer.storage.s3_transfer import Entry

__all__ = [
    "NotFound",
    "Reads",
    "Unavailable",
    "check_not_read",
    "check_output",
    "check_writable",
    "delete",
    "entry",
    "exists",
    "expand",
    "fetch",
    "is_remote",
    "is_temporary",
    "join",
    "list_files",
    "opened",
    "read_bytes",
    "streamed",
    "upload",
    "write_bytes",
    "writing",
]


def exists(path: str) -> bool:
    """Whether `path` is a file, or a folder with something in it. Denied access is an error."""
    return store_for(path).exists(path)


def read_bytes(path: str) -> bytes:
    data = store_for(path).read(path)
    if data is None:
        raise search.not_found(path)
    return data


def write_bytes(path: str, *data: Piece, quotes: Iterable[str] = ()) -> None:
    """Store the pieces durably, as one file. A reader sees the old or the new one, never a part.

    On a disk, it is no more readable than the files that it `quotes`.
    """
    _write(io.BufferedReader(joined(data)), path, quotes)


def upload(local: Path, path: str) -> None:
    """Like `write_bytes`, from a file of any size."""
    with opened(str(local)) as source:
        _write(source, path)


@contextmanager
def writing(path: str, quotes: Iterable[str] = ()) -> Iterator[BinaryIO]:
    """Yield a seekable file that appears at `path` when the block ends without an error.

    Until then it has no name, so a process that is killed leaves nothing behind.
    """
    beside = not is_remote(path) and not disk.is_stream(path)
    with (
        disk.filling(path if beside else tempfile.gettempdir()),
        disk.unnamed_beside(path) if beside else tempfile.TemporaryFile() as spool,
    ):
        with open(os.dup(spool.fileno()), "r+b") as file:  # The block may close what it is given.
            yield file
        spool.seek(0)
        _write(spool, path, quotes)


def list_files(folder: str) -> list[str]:
    """The sorted relative names of all files below `folder`; none if it is missing."""
    return sorted(store_for(folder).walk(folder))


def delete(path: str) -> None:
    """Remove one file if it is there, and on a disk the folder that this leaves empty."""
    store_for(path).delete(path)


def fetch(path: str) -> Path:
    """A local path as it is; for an S3 file or folder, this machine's cached copy."""
    if not is_remote(path):
        return disk.resolve(path)
    from trainer.storage import download

    return download.fetch(path)


def entry(path: str) -> Entry:
    """The size and the version of a file in S3."""
    from trainer.storage import s3

    if (found := s3.entry(path)) is None:
        raise search.not_found(path)
    return found


def streamed(found: Entry, block: int) -> BinaryIO:
    """That version as a file that can seek, fetched `block` bytes at a time and never stored."""
    from trainer.storage import ranged

    return io.BufferedReader(ranged.opened(found, block), 1 << 16)


def opened(path: str) -> BinaryIO:
    """A file that can seek. Of one in S3, only what is read is fetched."""
    if is_remote(path):
        return streamed(entry(path), 1 << 18)
    try:
        return disk.resolve(path).open("rb")
    except OSError as error:
        raise disk.failure("read", path, error) from error


def check_writable(folder: str) -> None:
    """Prove that files can be written, read and deleted in `folder`, leaving nothing behind."""
    store_for(folder).probe(join(folder, f".write-check.{secrets.token_hex(8)}.tmp"))


def _write(source: BinaryIO, path: str, quotes: Iterable[str] = ()) -> None:
    if is_remote(path):
        store_for(path).write(source, path)  # The bucket's policy says who may read it.
    else:
        disk.write(source, path, quotes)
