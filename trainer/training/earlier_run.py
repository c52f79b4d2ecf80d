"""Advice for a run that version 1 began on files which this release refuses. No TensorFlow."""

from __future__ import annotations

import shlex
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from trainer import formats, storage
from trainer.errors import TrainerError, UsageError


@contextmanager
def offering_weights(output: str | None) -> Iterator[None]:
    """Add to an error in the data that an unfinished version-1 run in `output` is not lost."""
    try:
        yield
    except UsageError as error:
        if isinstance(error, storage.NotFound) or not (output and _is_unfinished(output)):
            raise
        raise type(error)(
            f"{error}\nAn earlier release, which read files less strictly, began the run in "
            f"{output}. If the fix changes its data or flags, go on from its weights with "
            f"--model {shlex.quote(output)} and another --output."
        ) from None


def _is_unfinished(output: str) -> bool:
    """Whether the folder holds a version-1 run that has a model, but no summary."""
    with suppress(TrainerError):
        names = storage.list_files(output)
        if "model/model.safetensors" in names and "summary.json" not in names:
            path = storage.join(output, "config.json")
            return "rows" not in formats.json_object(storage.read_bytes(path), path)
    return False
