"""Folders of flat arrays in the cache: built once for a machine, then mapped by every rank.

A folder is filled under another name and renamed when it is on the disk, so a kill at any moment
leaves it whole or absent. The system frees the lock of a killed builder.
"""

from __future__ import annotations

import json
import os
import shutil
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout

from trainer.cache import cache_folder
from trainer.storage import disk

Arrays = dict[str, np.ndarray]
_UNUSED_SECONDS = 30 * 24 * 3600
_INDEX = "index.json"


class Writer:
    """Appends to arrays on the disk, so that none has to fit in memory."""

    def __init__(self, folder: Path, types: Mapping[str, str], stack: ExitStack) -> None:
        self._folder, self._types = folder, types
        self._files = {name: stack.enter_context((folder / name).open("wb")) for name in types}

    def append(self, **arrays: Any) -> None:
        for name, values in arrays.items():
            self._files[name].write(np.ascontiguousarray(values, self._types[name]).data)

    def written(self, name: str, start: int = 0, count: int = -1) -> np.ndarray:
        """A copy of what was appended, or of a part of it."""
        self._files[name].flush()
        dtype = np.dtype(self._types[name])
        return np.fromfile(self._folder / name, dtype, count, offset=start * dtype.itemsize)

    def finish(self, metadata: Any) -> None:
        sizes = {name: file.tell() for name, file in self._files.items()}
        with (self._folder / _INDEX).open("wb") as index:
            index.write(json.dumps({"sizes": sizes, "metadata": metadata}).encode())
            for file in (*self._files.values(), index):
                file.flush()
                with suppress(OSError):  # Some mounts have no fsync.
                    os.fsync(file.fileno())


class Bounds:
    """Writes a `…_bounds` array from the lengths of its items."""

    def __init__(self, writer: Writer, name: str) -> None:
        self._writer, self._name, self._end = writer, name, 0
        writer.append(**{name: [0]})

    def extend(self, lengths: Any) -> None:
        ends = self._end + np.cumsum(lengths, dtype=np.int64)
        self._writer.append(**{self._name: ends})
        self._end = int(ends[-1])


def cached(key: str, types: Mapping[str, str], fill: Callable[[Writer], Any]) -> tuple[Arrays, Any]:
    """The arrays that `fill` writes, and the metadata that it returns after a trip through JSON."""
    home = cache_folder("tokens")
    folder, partial = home / key, home / f"{key}.partial"
    try:
        if found := _opened(folder, types):
            return found
        with FileLock(home / f"{key}.lock"):
            if found := _opened(folder, types):
                return found
            _drop_stale(home)
            try:
                for old in (folder, partial):
                    shutil.rmtree(old, ignore_errors=True)
                partial.mkdir(mode=0o700)  # It holds the texts.
                with ExitStack() as stack:
                    writer = Writer(partial, types, stack)
                    writer.finish(fill(writer))
                partial.rename(folder)
            finally:
                shutil.rmtree(partial, ignore_errors=True)
            return _open(folder, types)
    except OSError as error:
        problem = disk.failure("keep the tokenised rows in", str(home), error)
        raise type(problem)(f"{problem} TRAINER_CACHE moves the cache.") from error


def _opened(folder: Path, types: Mapping[str, str]) -> tuple[Arrays, Any] | None:
    try:
        return _open(folder, types)
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        return None  # Absent, or damaged: cleaners of temporary folders remove single files.


def _open(folder: Path, types: Mapping[str, str]) -> tuple[Arrays, Any]:
    index = json.loads((folder / _INDEX).read_bytes())
    arrays = {name: _mapped(folder / name, dtype) for name, dtype in types.items()}
    if {name: array.nbytes for name, array in arrays.items()} != index["sizes"]:
        raise ValueError(f"{folder} is incomplete")
    with suppress(OSError):
        os.utime(folder)
    return arrays, index["metadata"]


def _mapped(path: Path, dtype: str) -> np.ndarray:
    if not path.stat().st_size:
        return np.zeros(0, dtype)
    return np.asarray(np.memmap(path, dtype, "r"))  # A plain view is quicker to index.


def _drop_stale(home: Path) -> None:
    """Remove what killed builders left, and what nobody has opened for a month."""
    for folder in home.iterdir():
        with suppress(OSError, Timeout):
            unused = time.time() - folder.stat().st_mtime > _UNUSED_SECONDS
            if folder.is_dir() and (unused or folder.suffix == ".partial"):
                with FileLock(home / f"{folder.stem}.lock", timeout=0):
                    shutil.rmtree(folder)
