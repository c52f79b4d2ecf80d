"""Chunks of rows that are put aside, so that a file of any size needs little memory."""

from __future__ import annotations

import pickle
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from trainer.errors import TrainerError

_IN_MEMORY = 64 << 20  # bytes; more go to a temporary file


class Spool:
    """Add all chunks first. They can then be read in order, any number of times."""

    def __init__(self, content: str) -> None:
        self._content, self._chunks = content, 0
        self._file = tempfile.SpooledTemporaryFile(_IN_MEMORY)  # noqa: SIM115

    def add(self, chunk: Any) -> None:
        try:
            pickle.dump(chunk, self._file)
            self._file.flush()
        except OSError as error:
            raise TrainerError(
                f"cannot keep {self._content} in {tempfile.gettempdir()} ({error.strerror}). "
                "Free some space there, or set TMPDIR to another folder."
            ) from None
        self._chunks += 1

    def __len__(self) -> int:
        return self._chunks

    def __iter__(self) -> Iterator[Any]:
        self._file.seek(0)
        for _ in range(self._chunks):
            yield pickle.load(self._file)

    def close(self) -> None:
        with suppress(OSError):  # Closing tries a failed write again.
            self._file.close()
