"""What the readers of binary formats share: a file that can seek, and one message for damage."""

from __future__ import annotations

import io
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

from trainer.errors import TrainerError, UsageError


def seekable(file: IO[bytes]) -> IO[bytes]:
    """The file, unpacked if compressed, since each backward seek would unpack it again."""
    if isinstance(file, io.BufferedReader):
        return file
    unpacked = tempfile.TemporaryFile()  # noqa: SIM115
    shutil.copyfileobj(file, unpacked)
    return unpacked


@contextmanager
def explained(name: str, form: str) -> Iterator[None]:
    """Turn any error that a library raises on a damaged file into one message."""
    try:
        yield
    except (TrainerError, MemoryError):
        raise
    except Exception as error:
        cause = str(error).partition("\n")[0] or type(error).__name__
        raise UsageError(
            f"{name} cannot be read as {form} ({cause:.200}). Copy or save it again."
        ) from None
