"""Nameless files in the cache, for what is too large for memory. A kill leaves none behind."""

from __future__ import annotations

import math
import pickle
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from trainer.cache import cache_folder
from trainer.storage import disk

T = TypeVar("T")


@contextmanager
def filling(folder: Path) -> Iterator[None]:
    """Explain a failure to write to a folder of the cache."""
    try:
        yield
    except OSError as error:
        problem = disk.failure("keep the tokenised rows in", str(folder), error)
        raise type(problem)(f"{problem} TRAINER_CACHE moves the cache.") from error


class Growing:
    """An array that is written a part at a time, and then mapped."""

    def __init__(self, like: np.ndarray) -> None:
        self._folder, self._dtype, self._tail = cache_folder("tokens"), like.dtype, like.shape[1:]
        self.count = 0
        with filling(self._folder):
            self._file = tempfile.TemporaryFile(dir=self._folder)  # noqa: SIM115

    def append(self, values: np.ndarray) -> None:
        self.count += len(values)
        with filling(self._folder):
            self._file.write(values.astype(self._dtype, copy=False).tobytes())

    def finish(self) -> np.ndarray:
        shape = self.count, *self._tail
        with filling(self._folder), self._file as file:
            file.flush()
            if not math.prod(shape):
                return np.zeros(shape, self._dtype)
            return np.asarray(np.memmap(file, self._dtype, "r+", shape=shape))

    def __del__(self) -> None:
        if hasattr(self, "_file"):
            self._file.close()


def drained(items: Iterable[T]) -> Iterator[T]:
    """The same items, but only once the last was made, so that any error comes before the first."""
    folder, count = cache_folder("tokens"), 0
    with filling(folder), tempfile.TemporaryFile(dir=folder) as file:
        item: Any
        for item in items:
            pickle.dump(item, file, pickle.HIGHEST_PROTOCOL)
            count += 1
        file.seek(0)
        for _ in range(count):
            yield pickle.load(file)
