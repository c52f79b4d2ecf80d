"""Parsing and joining local and S3 paths. Nothing here touches a disk or a network."""

from __future__ import annotations

import posixpath
import re

from trainer.errors import UsageError

SCHEME = "s3://"


def is_remote(path: str) -> bool:
    return path.startswith(SCHEME)


def join(path: str, *names: str) -> str:
    return posixpath.join(path, *names)


def split(path: str) -> tuple[str, str]:
    """The bucket and key of an S3 path. Keys are taken as written: `%`, `?` and `#` are text."""
    bucket, _, key = path.removeprefix(SCHEME).partition("/")
    if "@" in path and ":" in bucket:
        raise UsageError(
            "an S3 path cannot hold credentials. Write s3://BUCKET/KEY, and set "
            "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
        )
    if not re.fullmatch(r"[A-Za-z0-9._-]{1,255}", bucket):
        raise UsageError(
            f"{path} does not start with a bucket name. Write s3://BUCKET/KEY; "
            "the address of a store other than Amazon's goes in AWS_ENDPOINT_URL."
        )
    return bucket, key


def check_local(path: str) -> None:
    """Refuse what was meant as a URL, and would otherwise become a folder named `gs:`."""
    if found := re.match(r"(?i)(s3(?=:)|[a-z][a-z0-9+]+(?=://))", path):
        raise UsageError(
            f"cannot use a path that starts with {path[: found.end() + 3]!r}. Give a local path or "
            "s3://BUCKET/KEY; AWS_ENDPOINT_URL selects any S3-compatible store."
        )


def without_secrets(text: str) -> str:
    """`text` without the `user:password@` and the query string of any URL in it."""
    text = re.sub(r"(https?://)[^\s\"']*@", r"\1", text)
    return re.sub(r"(https?://[^\s\"'?]*)\?[^\s\"']*", r"\1", text)
