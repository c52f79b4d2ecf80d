"""What is installed, found without importing it."""

from __future__ import annotations

from importlib import metadata


def version(distribution: str) -> str | None:
    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return None


def tensorflow_release() -> str | None:
    """Such as "tensorflow 2.22.0"."""
    found = (f"{name} {v}" for name in ("tensorflow", "tensorflow-cpu") if (v := version(name)))
    return next(found, None)
