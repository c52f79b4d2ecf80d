"""Folders of named arrays in the cache: built once for a machine, then mapped by every rank.

A folder is filled under another name and renamed when it is on the disk, so a kill at any moment
leaves it whole or absent. The system frees the lock of a killed builder.
"""

from __future__ import annotations

import json
import os
import shutil
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout

from trainer.cache import cache_folder
from trainer.data.ragged import Arrays, Ragged
from trainer.storage import disk

_UNUSED_SECONDS = 30 * 24 * 3600
_INDEX, _BOUNDS = "index.json", ".bounds"


class Appender:
    """Appends rows to arrays on the disk, so that none has to fit in memory."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._files: dict[str, tuple[str, list[int]]] = {}  # the dtype and the shape of each
        self._names: dict[str, dict[str, int]] = defaultdict(dict)  # of each ragged array

    def append(self, arrays: Arrays) -> None:
        for name, array in arrays.items():
            if not isinstance(array, Ragged):
                self._write(name, array)
                continue
            places, values = self._names[name], array.values
            if array.names:
                renumbered = [places.setdefault(each, len(places)) for each in array.names]
                values = np.array(renumbered, values.dtype)[values]
            bounds = array.bounds
            if name in self._files:
                bounds = bounds[1:] + self._files[name][1][0]
            self._write(name + _BOUNDS, bounds)
            self._write(name, values)

    def finish(self, metadata: Any) -> None:
        names = {name: list(places) for name, places in self._names.items()}
        index = {"files": self._files, "names": names, "metadata": metadata}
        (self._folder / _INDEX).write_text(json.dumps(index))
        for path in self._folder.iterdir():
            with path.open("ab") as file, suppress(OSError):  # Some mounts have no fsync.
                os.fsync(file.fileno())

    def _write(self, name: str, values: np.ndarray) -> None:
        dtype, shape = self._files.setdefault(name, (values.dtype.str, [0, *values.shape[1:]]))
        shape[0] += len(values)
        with (self._folder / name).open("ab") as file:
            file.write(values.astype(dtype, copy=False).tobytes())


def cached(key: str, fill: Callable[[Appender], Any]) -> tuple[Arrays, Any]:
    """The arrays that `fill` writes, and the metadata that it returns after a trip through JSON."""
    home = cache_folder("tokens")
    folder, partial = home / key, home / f"{key}.partial"
    try:
        if found := _opened(folder):
            return found
        with FileLock(home / f"{key}.lock"):
            if found := _opened(folder):
                return found
            _drop_stale(home)
            try:
                for old in (folder, partial):
                    shutil.rmtree(old, ignore_errors=True)
                partial.mkdir(mode=0o700)  # It holds the texts.
                appender = Appender(partial)
                appender.finish(fill(appender))
                partial.rename(folder)
            finally:
                shutil.rmtree(partial, ignore_errors=True)
            return _open(folder)
    except OSError as error:
        problem = disk.failure("keep the tokenised rows in", str(home), error)
        raise type(problem)(f"{problem} TRAINER_CACHE moves the cache.") from error


def _opened(folder: Path) -> tuple[Arrays, Any] | None:
    try:
        return _open(folder)
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        return None  # Absent, or damaged: cleaners of temporary folders remove single files.


def _open(folder: Path) -> tuple[Arrays, Any]:
    index = json.loads((folder / _INDEX).read_bytes())
    arrays: Arrays = {name: _mapped(folder / name, *its) for name, its in index["files"].items()}
    for name, names in index["names"].items():
        arrays[name] = Ragged(arrays[name], arrays.pop(name + _BOUNDS), tuple(names))
    with suppress(OSError):
        os.utime(folder)
    return arrays, index["metadata"]


def _mapped(path: Path, dtype: str, shape: list[int]) -> np.ndarray:
    """Raises ValueError if the file is too short. A plain view is quicker to index than a map."""
    if 0 in shape:
        return np.zeros(shape, dtype)
    return np.asarray(np.memmap(path, dtype, "r", shape=tuple(shape)))


def _drop_stale(home: Path) -> None:
    """Remove what killed builders left, and what nobody has opened for a month."""
    for folder in home.iterdir():
        with suppress(OSError, Timeout):
            unused = time.time() - folder.stat().st_mtime > _UNUSED_SECONDS
            if folder.is_dir() and (unused or folder.suffix == ".partial"):
                with FileLock(home / f"{folder.stem}.lock", timeout=0):
                    shutil.rmtree(folder)
