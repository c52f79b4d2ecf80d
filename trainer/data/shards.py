"""Named arrays of some rows in a safetensors file, and many such shards seen as one.

A ragged array is two: NAME and NAME.bounds. The token cache is one shard for each input, which is
mapped. A prepared folder has many, which are read by pages.
"""

from __future__ import annotations

import functools
import hashlib
import json
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from trainer import storage
from trainer.data.pages import Paged
from trainer.data.ragged import Arrays, Ragged
from trainer.data.scratch import Growing
from trainer.errors import UsageError
from trainer.storage import disk
from trainer.storage.tensors import safetensors_pieces

SUFFIX = ".safetensors"
_BOUNDS = ".bounds"
_USUAL_HEADER = 1 << 14  # bytes


class Writer:
    """Collects rows on the disk, so that no array has to fit in memory."""

    def __init__(self) -> None:
        self._arrays: dict[str, Growing] = {}
        self._names: dict[str, dict[str, int]] = defaultdict(dict)  # of each ragged array

    def append(self, arrays: Arrays) -> None:
        for name, array in arrays.items():
            if not isinstance(array, Ragged):
                self._append(name, array)
                continue
            values, bounds = array.values, array.bounds
            values = _renumbered(values, array.names, self._names[name])
            if name in self._arrays:
                bounds = bounds[1:] + self._arrays[name].count
            self._append(name + _BOUNDS, bounds)
            self._append(name, values)

    def store(self, path: str, metadata: Any = None, quotes: Iterable[str] = ()) -> None:
        """`metadata` is any JSON value. `quotes` are the files that the rows come from."""
        arrays, digest = {k: v.finish() for k, v in self._arrays.items()}, hashlib.sha256()
        names = {name: list(places) for name, places in self._names.items()}
        for piece in safetensors_pieces(arrays, {"names": json.dumps(names)}):
            digest.update(piece)
        notes = {"names": names, "sha256": digest.hexdigest(), "metadata": metadata}
        pieces = safetensors_pieces(arrays, {k: json.dumps(v) for k, v in notes.items()})
        storage.write_bytes(path, *pieces, quotes=quotes)

    def _append(self, name: str, values: np.ndarray) -> None:
        if name not in self._arrays:
            self._arrays[name] = Growing(values)
        self._arrays[name].append(values)


class Shard:
    """A file of which only the header has been read."""

    def __init__(self, path: str, sha256: str | None = None) -> None:
        """`sha256` is that of the content which is expected there."""
        self.path, start = path, _read(path, 0, _USUAL_HEADER)
        self._start = 8 + int.from_bytes(start[:8], "little")
        if len(start) == _USUAL_HEADER < self._start < 1 << 30:
            start += _read(path, _USUAL_HEADER, self._start)
        try:
            self._entries = json.loads(start[8 : self._start])
            notes = {k: json.loads(v) for k, v in self._entries.pop("__metadata__").items()}
            self.names, self.sha256 = notes["names"], notes["sha256"]
            self.metadata = notes["metadata"]
        except (ValueError, KeyError, AttributeError):
            raise self._damaged() from None
        if sha256 not in (None, self.sha256):
            raise self._damaged("is not the shard that this folder was made with")

    @property
    def forms(self) -> dict[str, tuple[str, list[int]]]:
        """The dtype and the shape of each array."""
        return {name: (_dtype(its["dtype"]), its["shape"]) for name, its in self._entries.items()}

    def read(self, name: str, start: int, stop: int) -> np.ndarray:
        entry = self._entries[name]
        dtype, tail = np.dtype(_dtype(entry["dtype"])), entry["shape"][1:]
        first, size = self._start + entry["data_offsets"][0], dtype.itemsize * math.prod(tail)
        data = _read(self.path, first + start * size, first + stop * size)
        if len(data) < (stop - start) * size:
            raise self._damaged()
        return np.frombuffer(data, dtype).reshape(-1, *tail)

    def mapped(self) -> Arrays:
        """For a file on this machine. A plain view is quicker to index than a map."""
        data, found = (
            np.asarray(np.memmap(disk.resolve(self.path), np.uint8, "r"))[self._start :],
            {},
        )
        for name, (dtype, shape) in self.forms.items():
            start, stop = self._entries[name]["data_offsets"]
            if stop > len(data):
                raise self._damaged()
            found[name] = data[start:stop].view(dtype).reshape(shape)
        return _with_ragged(found, self.names)

    def _damaged(self, fault: str = "is damaged or cut short") -> UsageError:
        return UsageError(
            f"{self.path} {fault}. Copy it again, or delete it and run the same "
            "`trainer prepare` command again."
        )


def opened(paths: Sequence[str]) -> list[Shard]:
    with ThreadPoolExecutor(8) as pool:
        return list(pool.map(Shard, paths))


def index(
    shards: Sequence[Shard], lines_before: Sequence[int] = (), spellings: Mapping[str, str] = {}
) -> dict[str, Any]:
    """JSON from which `joined` knows the whole without opening a shard.

    A shard's lines count from its own start, and it may have spelled labels in its own way.
    """
    forms, names = [shard.forms for shard in shards], defaultdict[str, dict[str, None]](dict)
    for shard in shards:
        for name, own in shard.names.items():
            names[name] |= dict.fromkeys(_spelled(name, own, spellings))
    arrays = {}
    for name, (dtype, shape) in {k: v for each in forms for k, v in each.items()}.items():
        counts = [
            each[name][1][0] - name.endswith(_BOUNDS) if name in each else 0 for each in forms
        ]
        arrays[name] = {"dtype": dtype, "shape": shape[1:], "counts": counts}
    lines = [*lines_before] or [0] * len(shards)
    content = ascii([each_hash := [shard.sha256 for shard in shards], lines, spellings])
    return {
        "sha256": hashlib.sha256(content.encode()).hexdigest(),
        "shard_sha256": each_hash,
        "arrays": arrays,
        "names": {name: list(own) for name, own in names.items()},
        "lines_before": lines,
        "spellings": dict(spellings),
    }


def joined(paths: Sequence[str], whole: Mapping[str, Any]) -> Arrays:
    """The arrays of all the shards, end to end. `whole` is their `index`."""
    shard = functools.cache(lambda number: Shard(paths[number], whole["shard_sha256"][number]))
    starts = {name: np.cumsum([0, *its["counts"]]) for name, its in whole["arrays"].items()}
    places = {k: {name: at for at, name in enumerate(v)} for k, v in whole["names"].items()}

    def part(name: str, number: int, start: int, stop: int) -> np.ndarray:
        if name.endswith(_BOUNDS):  # Here these are the rows' ends.
            before = starts[name.removesuffix(_BOUNDS)][number]
            return shard(number).read(name, start + 1, stop + 1) + before
        values = shard(number).read(name, start, stop)
        if name == "origin":
            return values + np.array([0, whole["lines_before"][number], 0], values.dtype)
        names = _spelled(name, shard(number).names.get(name, ()), whole["spellings"])
        return _renumbered(values, names, places.get(name, {}))

    def read(name: str, start: int, stop: int) -> np.ndarray:
        found = [np.zeros(1, np.int64)] * (name.endswith(_BOUNDS) and start == 0)
        edges = starts[name] + name.endswith(_BOUNDS)
        firsts, lasts = np.maximum(edges[:-1], start), np.minimum(edges[1:], stop)
        for at in np.flatnonzero(firsts < lasts).tolist():
            found.append(part(name, at, int(firsts[at] - edges[at]), int(lasts[at] - edges[at])))
        return np.concatenate(found)

    def array(name: str, dtype: str, tail: list[int]) -> Any:
        shape = int(starts[name][-1]) + name.endswith(_BOUNDS), *tail
        slices: Callable[[int, int], np.ndarray] = functools.partial(read, name)
        is_empty = 0 in shape
        return (
            np.zeros(shape, dtype)
            if is_empty
            else Paged(whole["sha256"] + name, shape, dtype, slices)
        )

    found = {k: array(k, v["dtype"], v["shape"]) for k, v in whole["arrays"].items()}
    return _with_ragged(found, whole["names"])


def _with_ragged(arrays: Arrays, names: Mapping[str, Sequence[str]]) -> Arrays:
    for name, own in names.items():
        arrays[name] = Ragged(arrays[name], arrays.pop(name + _BOUNDS), tuple(own))
    return arrays


def _renumbered(values: np.ndarray, names: Sequence[str], places: dict[str, int]) -> np.ndarray:
    """From places in `names` to those in `places`, which gains the names that it lacks."""
    numbers = [places.setdefault(name, len(places)) for name in names]
    return np.array(numbers, values.dtype)[values] if numbers else values


def _spelled(array: str, names: Sequence[str], spellings: Mapping[str, str]) -> Sequence[str]:
    return [spellings.get(name, name) for name in names] if array == "label" else names


def _dtype(kind: str) -> str:
    return "|b1" if kind == "BOOL" else f"<{kind[0].lower()}{int(kind[1:]) // 8}"


def _read(path: str, start: int, stop: int) -> bytes:
    if storage.is_remote(path):
        from trainer.storage import ranged  # boto3 is slow to import.

        return ranged.read(path, start, stop)
    try:
        with disk.resolve(path).open("rb") as file:
            file.seek(start)
            return file.read(stop - start)
    except OSError as error:
        raise disk.failure("read", path, error) from error
