"""Uploads and downloads through boto3's transfer manager, which sends large files in parts."""

from __future__ import annotations

import base64
import functools
import hashlib
import io
import mimetypes
import secrets
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from boto3.s3 import transfer
from botocore.exceptions import ClientError
from s3transfer.exceptions import RetriesExceededError

from trainer.errors import UsageError
from trainer.storage import paths, s3_client, s3_errors

PART_SIZE = 16 << 20
_THREADS = 6
_UPLOAD_ID = "upload"  # The metadata key by which an upload can recognise its own object.


class Entry(NamedTuple):
    """One version of one object."""

    path: str
    size: int
    etag: str


def upload(source: BinaryIO, path: str) -> None:
    bucket, key = paths.split(path)
    if not key or key.endswith("/"):
        raise UsageError(f"cannot write {path}: that is a folder. Give the path of a file.")
    size = source.seek(0, io.SEEK_END)
    source.seek(0)
    client = _UploadClient(path)
    options = {"ContentType": _content_type(key), "Metadata": {_UPLOAD_ID: client.upload_id}}
    if _is_directory_bucket(bucket):
        options["ChecksumAlgorithm"] = "CRC32"
    with _manager(client, threads=size >= PART_SIZE) as manager:
        manager.upload(source, bucket, key, options).result()


def download(path: str, files: Mapping[Path, Entry], advance: Callable[[int], None]) -> None:
    """Fetch `files`, which lie at or below `path`. Raises `Replaced` if one has changed."""
    client = _DownloadClient(path, {found.path: found.etag for found in files.values()})
    progress = [transfer.ProgressCallbackInvoker(advance)]
    with _manager(client, threads=True) as manager:
        started = [
            manager.download(*paths.split(found.path), str(target), subscribers=progress)
            for target, found in files.items()
        ]
        for future in started:
            future.result()


class _RetryingClient:
    """Stands in for boto3's client, so that each of the manager's requests is retried alone."""

    action: str

    def __init__(self, path: str) -> None:
        self.path = path
        self.meta = s3_client.call(self.action, path, lambda client: client.meta)

    def __getattr__(self, operation: str) -> Callable[..., Any]:
        return functools.partial(self.request, operation)

    def request(self, operation: str, **parameters: Any) -> Any:
        def send(client: Any) -> Any:
            if "Body" in parameters:
                parameters["Body"].seek(0)
            return getattr(client, operation)(**parameters)

        return s3_client.call(self.action, _path(parameters), send)


class _DownloadClient(_RetryingClient):
    action = "read"

    def __init__(self, path: str, etags: Mapping[str, str]) -> None:
        super().__init__(path)
        self._etags = etags

    def get_object(self, **parameters: Any) -> Any:
        """Asks for the version that was listed, so that parts of two are never joined."""
        if etag := self._etags[_path(parameters)]:
            parameters["IfMatch"] = etag
        return self.request("get_object", **parameters)


class _UploadClient(_RetryingClient):
    action = "write"

    def __init__(self, path: str) -> None:
        super().__init__(path)
        self.upload_id = secrets.token_hex(8)

    def request(self, operation: str, **parameters: Any) -> Any:
        """Adds Content-MD5, the one checksum that all S3-compatible stores accept and verify."""
        if "Body" in parameters and "ChecksumAlgorithm" not in parameters:
            digest = hashlib.md5(parameters["Body"].read(), usedforsecurity=False).digest()
            parameters["ContentMD5"] = base64.b64encode(digest).decode()
        return super().request(operation, **parameters)

    def complete_multipart_upload(self, **parameters: Any) -> None:
        def complete(client: Any) -> None:
            try:
                client.complete_multipart_upload(**parameters)
            except ClientError as error:
                # An earlier attempt may have worked, and only its answer been lost.
                if s3_errors.code(error) != "NoSuchUpload" or not self._has_arrived(client):
                    raise

        s3_client.call(self.action, self.path, complete)

    def abort_multipart_upload(self, **parameters: Any) -> None:
        """Delete a failed upload's parts, with few retries: the store may well be down."""
        s3_client.call(
            self.action, self.path, lambda c: c.abort_multipart_upload(**parameters), attempts=2
        )

    def _has_arrived(self, client: Any) -> bool:
        bucket, key = paths.split(self.path)
        with suppress(ClientError):
            return self.upload_id in client.head_object(Bucket=bucket, Key=key)["Metadata"].values()
        return False


@contextmanager
def _manager(client: _RetryingClient, threads: bool) -> Iterator[Any]:
    config = transfer.TransferConfig(
        multipart_threshold=PART_SIZE,
        multipart_chunksize=PART_SIZE,
        max_concurrency=_THREADS,
        num_download_attempts=s3_client.max_attempts(),
        use_threads=threads,
        preferred_transfer_client="classic",  # The CRT one makes requests of its own.
    )
    try:
        with transfer.create_transfer_manager(client, config) as manager:
            yield manager
    except (RetriesExceededError, *s3_errors.FAILURES) as error:  # A body broke off.
        cause = getattr(error, "last_exception", error)
        endpoint = client.meta.endpoint_url
        raise s3_errors.explain(cause, client.action, client.path, endpoint) from None


def _path(parameters: Mapping[str, Any]) -> str:
    return f"{paths.SCHEME}{parameters['Bucket']}/{parameters['Key']}"


def _is_directory_bucket(bucket: str) -> bool:
    """Whether this is a bucket of S3 Express One Zone, which refuses Content-MD5."""
    return bucket.endswith("--x-s3")


def _content_type(key: str) -> str:
    """The MIME type for a key, so that a browser shows a report straight from the bucket."""
    kind, encoding = mimetypes.guess_type(key.rpartition("/")[2])
    return kind if kind and not encoding else "application/octet-stream"
