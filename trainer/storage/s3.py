"""Files in S3. A folder is a prefix that ends in a slash, so `run1` never matches `run10`."""

from __future__ import annotations

import io
from collections.abc import Iterator
from typing import Any

from botocore.exceptions import ClientError

from trainer.storage import paths, s3_errors, s3_transfer
from trainer.storage.s3_client import call
from trainer.storage.s3_transfer import Entry

write = s3_transfer.upload


def entry(path: str) -> Entry | None:
    """The file at `path`, if there is one."""
    bucket, key = paths.split(path)
    if not key or key.endswith("/"):
        return None

    def look(client: Any) -> Entry | None:
        try:
            found = client.head_object(Bucket=bucket, Key=key)
        except ClientError as error:
            if s3_errors.status(error) not in (400, 403, 404):
                raise
            # An answer to HEAD has no body to give the reason, so ask again with GET.
            found = _get(client, bucket, key)
            if found is None:
                return None
            found["Body"].close()
        if _is_folder(found):
            return None
        return Entry(path, found["ContentLength"], found.get("ETag", ""))

    return call("read", path, look)


def entries(folder: str) -> Iterator[Entry]:
    """The files at any depth in `folder`."""
    bucket, _ = paths.split(folder)
    for page in _pages(folder):
        for item in page.get("Contents", ()):
            if not item["Key"].endswith("/"):  # Consoles mark a folder with such a key.
                yield Entry(f"{paths.SCHEME}{bucket}/{item['Key']}", item["Size"], item["ETag"])


def is_file(path: str) -> bool:
    return entry(path) is not None


def exists(path: str) -> bool:
    return is_file(path) or next(entries(path), None) is not None


def read(path: str) -> bytes | None:
    bucket, key = paths.split(path)

    def get(client: Any) -> bytes | None:
        found = _get(client, bucket, key)
        return found["Body"].read() if found else None

    return call("read", path, get) if key and not key.endswith("/") else None


def children(folder: str) -> Iterator[str]:
    start = len(_prefix(folder))
    for page in _pages(folder, Delimiter="/"):
        keys = [item["Key"] for item in page.get("Contents", ())]
        keys += [item["Prefix"] for item in page.get("CommonPrefixes", ())]
        yield from (key[start:] for key in keys if key[start:].strip("/"))


def walk(folder: str) -> Iterator[str]:
    start = len(paths.join(folder, ""))
    return (found.path[start:] for found in entries(folder))


def delete(path: str) -> None:
    bucket, key = paths.split(path)
    call("delete", path, lambda client: client.delete_object(Bucket=bucket, Key=key))


def probe(path: str) -> None:
    # List first: some stores answer a write to a misspelt bucket by creating it.
    next(_pages(path.rpartition("/")[0], MaxKeys=1))
    write(io.BytesIO(b"x"), path)
    try:
        read(path)
    finally:
        delete(path)


def _get(client: Any, bucket: str, key: str) -> dict[str, Any] | None:
    try:
        found = client.get_object(Bucket=bucket, Key=key)
    except ClientError as error:
        if s3_errors.code(error) == "NoSuchKey":
            return None
        if s3_errors.code(error) == "AccessDenied" and _listed_as_missing(client, bucket, key):
            return None
        raise
    if _is_folder(found):
        found["Body"].close()
        return None
    return found


def _is_folder(found: dict[str, Any]) -> bool:
    """Whether an object is a folder, which stores such as SeaweedFS serve as an empty file."""
    unlike_a_file = found.get("ContentType", "").endswith("directory") or found.get("ETag") == '""'
    return unlike_a_file and found.get("ContentLength") == 0


def _listed_as_missing(client: Any, bucket: str, key: str) -> bool:
    """Whether a listing proves that a key which was denied does not exist."""
    try:
        page = client.list_objects_v2(Bucket=bucket, Prefix=key, MaxKeys=1)
    except ClientError as error:
        if s3_errors.is_transient(error):
            raise
        return False
    keys = [item["Key"] for item in page.get("Contents", ())]
    return key not in keys if keys else not page.get("IsTruncated")


def _pages(folder: str, **options: Any) -> Iterator[dict[str, Any]]:
    options |= {"Bucket": paths.split(folder)[0], "Prefix": _prefix(folder)}
    while True:
        page = call("list", folder, lambda client: client.list_objects_v2(**options))
        yield page
        if not page.get("IsTruncated"):
            return
        options["ContinuationToken"] = page["NextContinuationToken"]


def _prefix(folder: str) -> str:
    return paths.join(paths.split(folder)[1], "")
