"""The boto3 client for the current environment, and the retries around its calls."""

from __future__ import annotations

import functools
import os
import random
import re
import threading
import time
from collections.abc import Callable
from typing import Any, TypeVar

import boto3
from botocore.config import Config

from trainer.errors import UsageError
from trainer.storage import s3_errors

T = TypeVar("T")

_ATTEMPTS = 7  # With the pauses below: between 8 and 16 seconds of waiting.
_FIRST_PAUSE = 0.25
_LONGEST_PAUSE = 8.0
_PATIENCE = 18.0  # No attempt starts after this many seconds of failing.
# What some buckets demand of every request, and boto3 has no variables for.
_PARAMETERS = {
    "ServerSideEncryption": "TRAINER_S3_SSE",
    "SSEKMSKeyId": "TRAINER_S3_SSE_KMS_KEY_ID",
    "RequestPayer": "TRAINER_S3_REQUEST_PAYER",
}
_lock = threading.Lock()  # boto3's clients are thread-safe, but making one is not.


def call(action: str, path: str, request: Callable[[Any], T], attempts: int = 1000) -> T:
    """Run `request(client)`, again after a transient fault, and explain a failure.

    botocore's own retries are off: they have no deadline, and miss a body that breaks off.
    """
    client, failures, first_failure = None, 0, None
    while True:
        try:
            client = _client()
            return request(client)
        except s3_errors.FAILURES as error:
            failures += 1
            first_failure = first_failure or time.monotonic()
            pause = min(_FIRST_PAUSE * 2 ** (failures - 1), _LONGEST_PAUSE) * random.uniform(0.5, 1)
            late = time.monotonic() + pause - first_failure > _PATIENCE
            if (
                late
                or failures >= min(attempts, max_attempts())
                or not s3_errors.is_transient(error)
            ):
                endpoint = client.meta.endpoint_url if client else None
                raise s3_errors.explain(error, action, path, endpoint) from None
            time.sleep(pause)


def max_attempts() -> int:
    given = os.environ.get("AWS_MAX_ATTEMPTS", "")
    return int(given) if given.isdecimal() else _ATTEMPTS


def _client() -> Any:
    settings = tuple(sorted(item for item in os.environ.items() if item[0].startswith("AWS_")))
    with _lock:
        return _make_client(settings, os.getpid())


@functools.lru_cache(maxsize=4)
def _make_client(settings: tuple[tuple[str, str], ...], process: int) -> Any:
    """Make a client. The arguments only key the cache: boto3 reads the environment itself."""
    for name in s3_errors.SECRETS:
        # Left alone, such a key fails as a broken connection would, and is retried for ever.
        if not re.fullmatch(r"[ -~]*", os.environ.get(name, "")):
            raise UsageError(
                f"{name} holds a line break or another character that no key has. Set it again; "
                "for a Kubernetes Secret, encode it with `printf %s KEY | base64`, not `echo`."
            )
    config = Config(
        connect_timeout=5,
        read_timeout=15,
        retries={"mode": "standard", "total_max_attempts": 1},
        max_pool_connections=32,
        tcp_keepalive=True,
        # Several S3-compatible stores reject the checksums that boto3 sends by default.
        request_checksum_calculation="when_required",
        response_checksum_validation="when_required",
    )
    try:
        # boto3 reads only AWS_DEFAULT_REGION, though most other tools set AWS_REGION.
        region = os.environ.get("AWS_DEFAULT_REGION") or os.environ.get("AWS_REGION") or None
        client = boto3.Session(region_name=region).client("s3", config=config)
    except ValueError as error:
        if "endpoint" not in str(error).lower():
            raise UsageError(f"the AWS settings are wrong: {s3_errors.describe(error)}") from None
        raise UsageError(
            "AWS_ENDPOINT_URL is not a URL. Write it as https://HOST or http://HOST:PORT."
        ) from None
    client.meta.events.register("provide-client-params.s3", _add_parameters)
    return client


def _add_parameters(params: dict[str, Any], model: Any, **_: Any) -> None:
    for parameter, variable in _PARAMETERS.items():
        if os.environ.get(variable) and parameter in model.input_shape.members:
            params[parameter] = os.environ[variable]
