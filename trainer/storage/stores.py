"""What a store must do, and which one serves a path."""

from __future__ import annotations

from collections.abc import Iterable
from typing import BinaryIO, Protocol

from trainer.storage import disk, paths


class Store(Protocol):
    """The modules `disk` and `s3` each provide these functions."""

    def exists(self, path: str) -> bool: ...

    def is_file(self, path: str) -> bool: ...

    def read(self, path: str) -> bytes | None:
        """The file's content, or None if there is no such file."""

    def write(self, source: BinaryIO, path: str) -> None: ...

    def children(self, folder: str) -> Iterable[str]:
        """The names directly in `folder`. Those of folders end in a slash."""

    def walk(self, folder: str) -> Iterable[str]:
        """The relative names of the files at any depth in `folder`."""

    def delete(self, path: str) -> None: ...

    def probe(self, path: str) -> None:
        """Write `path` and remove every trace of it."""


def store_for(path: str) -> Store:
    if not paths.is_remote(path):
        paths.check_local(path)
        return disk
    from trainer.storage import s3  # boto3 is slow to import, and most runs never need it.

    return s3
