"""Send a file to S3: in one request, or in parts that are each retried alone."""

from __future__ import annotations

import base64
import hashlib
import io
import mimetypes
import secrets
import threading
from contextlib import suppress
from typing import Any, BinaryIO

from botocore.exceptions import ClientError

from trainer.errors import TrainerError, UsageError
from trainer.storage import paths, s3_errors
from trainer.storage.parallel import in_parallel
from trainer.storage.s3_client import call

PART_SIZE = 16 << 20
_MOST_PARTS = 10_000


def write(source: BinaryIO, path: str) -> None:
    bucket, key = paths.split(path)
    if not key or key.endswith("/"):
        raise UsageError(f"cannot write {path}: that is a folder. Give the path of a file.")
    where = {"Bucket": bucket, "Key": key}
    size = source.seek(0, io.SEEK_END)
    source.seek(0)
    if size > PART_SIZE:
        _write_parts(source, size, path, where)
        return
    body = _checked(source.read())
    call("write", path, lambda client: client.put_object(**where, **body, **_kind(key)))


def _write_parts(source: BinaryIO, size: int, path: str, where: dict[str, str]) -> None:
    part_size = max(PART_SIZE, -(-size // _MOST_PARTS))
    mark = {"upload": secrets.token_hex(8)}
    described = where | _kind(path) | {"Metadata": mark}
    begun = call("write", path, lambda client: client.create_multipart_upload(**described))
    upload = where | {"UploadId": begun["UploadId"]}
    reading = threading.Lock()

    def send(number: int) -> dict[str, Any]:
        with reading:
            source.seek((number - 1) * part_size)
            data = source.read(part_size)
        body = _checked(data)
        sent = call("write", path, lambda c: c.upload_part(**upload, PartNumber=number, **body))
        return {"PartNumber": number, "ETag": sent["ETag"]}

    def complete(client: Any) -> None:
        try:
            client.complete_multipart_upload(**upload, MultipartUpload={"Parts": parts})
        except ClientError as error:
            # An earlier attempt may have worked, and only its answer been lost.
            if s3_errors.code(error) != "NoSuchUpload" or not _has_mark(client, where, mark):
                raise

    try:
        parts = in_parallel(send, range(1, -(-size // part_size) + 1))
        call("write", path, complete)
    except BaseException:
        with suppress(TrainerError):  # Parts that are left behind are billed, yet never listed.
            call("write", path, lambda c: c.abort_multipart_upload(**upload), attempts=2)
        raise


def _has_mark(client: Any, where: dict[str, str], mark: dict[str, str]) -> bool:
    with suppress(ClientError):
        return mark["upload"] in client.head_object(**where)["Metadata"].values()
    return False


def _checked(data: bytes) -> dict[str, Any]:
    """A body with the one checksum that every store accepts, and verifies on arrival."""
    digest = hashlib.md5(data, usedforsecurity=False).digest()
    return {"Body": data, "ContentMD5": base64.b64encode(digest).decode()}


def _kind(name: str) -> dict[str, str]:
    """The content type, so that a browser shows a report straight from the bucket."""
    kind, encoding = mimetypes.guess_type(name.rpartition("/")[2])
    return {"ContentType": kind if kind and not encoding else "application/octet-stream"}
