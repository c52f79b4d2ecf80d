"""Read any part of a file in S3, without a copy on the disk."""

from __future__ import annotations

import functools
from typing import Any

from trainer.storage import paths, search
from trainer.storage.pieces import Seekable
from trainer.storage.s3_client import call
from trainer.storage.s3_transfer import Entry

_KEPT_BLOCKS = 32  # Readers go back, to the start of the file and to that of their part.


def opened(entry: Entry, block: int) -> Seekable:
    """One version of an object, fetched in blocks of `block` bytes."""

    @functools.lru_cache(_KEPT_BLOCKS)
    def fetch(start: int) -> memoryview:
        return memoryview(read(entry.path, start, min(start + block, entry.size), entry.etag))

    return Seekable(entry.size, lambda at: fetch(at - at % block)[at % block :])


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
