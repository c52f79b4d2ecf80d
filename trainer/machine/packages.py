"""What is installed, found without importing it."""

from __future__ import annotations

import importlib.util
from importlib import metadata

from trainer.errors import UsageError


def require(feature: str, extra: str, *modules: str, install: str | None = None) -> None:
    """Refuse a feature whose extra is missing. `install` names packages unlike their modules."""
    for module in modules:
        found = importlib.util.find_spec(module)
        if found is None or found.origin is None:  # A folder such as ./wandb is no package.
            raise UsageError(
                f"{feature} needs {module} (the `{extra}` extra). "
                f"Run `pip install {install or ' '.join(modules)}`."
            )


def version(distribution: str) -> str | None:
    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return None


def tensorflow_release() -> str | None:
    """Such as "tensorflow 2.22.0"."""
    found = (f"{name} {v}" for name in ("tensorflow", "tensorflow-cpu") if (v := version(name)))
    return next(found, None)
