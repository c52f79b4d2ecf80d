"""Read any part of a file in S3, without a copy on the disk."""

from __future__ import annotations

import functools
import io
from typing import Any

from trainer.storage import paths, search
from trainer.storage.s3_client import call
from trainer.storage.s3_transfer import Entry

_KEPT_BLOCKS = 32  # Readers go back, to the start of the file and to that of their part.


class Ranged(io.RawIOBase):
    """One version of an object, fetched in blocks of `block` bytes."""

    def __init__(self, entry: Entry, block: int) -> None:
        self._size, self._block, self._at = entry.size, block, 0
        self._fetch = functools.lru_cache(_KEPT_BLOCKS)(functools.partial(_fetch, entry, block))

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._at = offset + (0, self._at, self._size)[whence]
        return self._at

    def readinto(self, buffer: Any) -> int:
        if self._at >= self._size:
            return 0
        number, start = divmod(self._at, self._block)
        data = self._fetch(number)[start : start + len(buffer)]
        buffer[: len(data)] = data
        self._at += len(data)
        return len(data)


def read(path: str, start: int, stop: int, etag: str = "") -> bytes:
    """The bytes from `start` up to `stop` of a file in S3, by one request."""
    bucket, key = paths.split(path)
    request = {"Bucket": bucket, "Key": key, "Range": f"bytes={start}-{stop - 1}"}
    request |= {"IfMatch": etag} if etag else {}

    def get(client: Any) -> bytes:
        try:
            return client.get_object(**request)["Body"].read()
        except client.exceptions.NoSuchKey:
            raise search.not_found(path) from None

    return call("read", path, get) if start < stop else b""


def _fetch(entry: Entry, block: int, number: int) -> bytes:
    return read(entry.path, number * block, min((number + 1) * block, entry.size), entry.etag)
