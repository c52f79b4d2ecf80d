"""Version numbers of the formats that users store. Every release opens all earlier versions."""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from trainer.errors import UsageError

VERSIONS = {
    "job file": 1,
    "run folder": 2,
    "checkpoint": 4,
    "model": 3,
    "export": 2,
    "status record": 1,
    "sweep": 2,
    "output folder": 1,
    "prepared data": 1,
}


class NewerFormat(UsageError):
    """Written by a later release: not damaged, so never to be skipped or replaced."""


def check(kind: str, document: Mapping[str, Any], where: str) -> None:
    version = document.get("format_version")
    if not isinstance(version, int) or version < 1:
        raise UsageError(f"{where} is not a trainer {kind}: it has no valid format_version")
    if version > VERSIONS[kind]:
        raise NewerFormat(
            f"{where} is a {kind} of format version {version}, and this release reads up to "
            f"version {VERSIONS[kind]}. Upgrade trainer to open it."
        )


def encode(kind: str, document: Mapping[str, Any]) -> bytes:
    return json_bytes({"format_version": VERSIONS[kind], **document})


def json_bytes(document: Mapping[str, Any]) -> bytes:
    return (json.dumps(document, indent=2, ensure_ascii=False) + "\n").encode()


def decode(kind: str, data: bytes, where: str) -> dict[str, Any]:
    document = json_object(data, where)
    check(kind, document, where)
    return document


def json_object(data: bytes, where: str) -> dict[str, Any]:
    try:
        document = json.loads(data)
    except ValueError as error:
        raise UsageError(f"{where} is damaged: it is not valid JSON ({error})") from None
    if not isinstance(document, dict):
        raise UsageError(f"{where} is damaged: it does not hold a JSON object")
    return document


def json_file(path: Path) -> dict[str, Any]:
    """The object in one of a model's files; empty if there is no such file."""
    return json_object(path.read_bytes(), str(path)) if path.exists() else {}
