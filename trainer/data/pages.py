"""Arrays that are read a page at a time, through a cache of fixed size on this machine's disk.

The cache is one file that all ranks map: a table, and a slot for each of its entries. A writer
holds a lock, and gives the slot a new version. A reader takes no lock: it checks afterwards that
the slot still has the version that it knew. So no kill can leave a wrong page behind.
"""

from __future__ import annotations

import fcntl
import functools
import math
import mmap
import os
import socket
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from trainer.cache import cache_folder
from trainer.data import hashes
from trainer.data.scratch import filling
from trainer.errors import UsageError

SIZE_VARIABLE, USUAL_MEGABYTES = "TRAINER_CACHE_MB", 4096
PAGE = 256 << 10  # bytes
_RUN, _AHEAD = 8, 32  # pages in one request, and pages to fetch ahead of a scan
_AT_ONCE = 1 << 18  # items
_requests = ThreadPoolExecutor(8, "pages")


class _Cache:
    """The page that was used longest ago makes room."""

    def __init__(self, folder: Path, slots: int) -> None:
        self._folder, self._lock = folder, threading.Lock()
        self._start = math.ceil(3 * 8 * slots / mmap.PAGESIZE) * mmap.PAGESIZE
        # Machines that share a folder do not share what they have mapped.
        path = folder / f"{socket.gethostname()}-{os.getuid()}-{slots}"
        with filling(folder):
            self._file = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
            os.posix_fallocate(self._file, 0, self._start + PAGE)
            self._map = mmap.mmap(self._file, 0)
        self.keys, self.versions, self.used = np.ndarray((3, slots), np.int64, self._map)

    def slots(self, dtype: np.dtype[Any], width: int) -> np.ndarray:
        """[slots, items, width] of the file as far as it was mapped."""
        mapped, item = self._map, dtype.itemsize * width
        shape = (len(mapped) - self._start) // PAGE, PAGE // item, width
        return np.ndarray(shape, dtype, mapped, self._start, (PAGE, item, dtype.itemsize))

    def find(self, first: int, count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Those of the keys from `first` on that it has, counted from 0; their slots; versions."""
        versions, pages = self.versions.copy(), self.keys - first
        slots = np.flatnonzero((pages >= 0) & (pages < count) & (versions > 0))
        with self._lock:
            if self._map.size() > len(self._map):
                self._map = mmap.mmap(self._file, 0)
        return pages[slots], slots, versions[slots]

    def put(self, key: int, data: bytes) -> None:
        with self._locked(), filling(self._folder):
            if self.versions[self.keys == key].any():
                return
            slot = int(self.used.argmin())
            self.versions[slot] = 0
            self.keys[slot] = key
            os.posix_fallocate(self._file, self._start + slot * PAGE, PAGE)
            os.pwrite(self._file, data, self._start + slot * PAGE)
            self.used[slot] = self.versions[slot] = time.time_ns()

    @contextmanager
    def _locked(self) -> Iterator[None]:
        with self._lock:
            fcntl.flock(self._file, fcntl.LOCK_EX)
            try:
                yield
            finally:
                fcntl.flock(self._file, fcntl.LOCK_UN)


_cache_at = functools.cache(_Cache)


def cache_bytes(megabytes: str | None) -> int:
    """The cache's size, from the value of `SIZE_VARIABLE`."""
    if megabytes and not (megabytes.isdecimal() and int(megabytes)):
        raise UsageError(f"{SIZE_VARIABLE} takes a whole number above 0, not {megabytes!r}")
    return int(megabytes or USUAL_MEGABYTES) << 20


class Paged(np.lib.mixins.NDArrayOperatorsMixin):
    """Stands in for a read-only array. Indexing its first axis reads only what that needs.

    Anything else works too, on a copy of the whole. It is thread-safe.
    """

    def __init__(
        self, name: str, shape: tuple[int, ...], dtype: Any, read: Callable[[int, int], np.ndarray]
    ) -> None:
        """`name` stands for the content, and `read(start, stop)` gives a slice of it."""
        self.shape, self.dtype, self._read = shape, np.dtype(dtype), read
        self.is_sampled = False  # whether rows were picked from it, as a training step does
        size = cache_bytes(os.environ.get(SIZE_VARIABLE))
        self._cache = _cache_at(cache_folder("pages"), size // PAGE)
        # The cache is not synced, so after a power cut it counts for nothing.
        self._key = hashes.exact(name, str(psutil.boot_time())) >> 2
        self._width = math.prod(shape[1:])
        self._items = PAGE // (self.dtype.itemsize * self._width)  # in a page
        self._slots, self._versions = np.full((2, math.ceil(shape[0] / self._items)), [[0], [-1]])
        self._next_page = -1

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, at: Any) -> Any:
        if isinstance(at, slice) and at.step is None:
            return self._slice(*at.indices(len(self))[:2]).reshape(-1, *self.shape[1:])
        if isinstance(at, int | np.integer):
            return self[(at := range(len(self))[at]) : at + 1][0]
        if isinstance(at, tuple | slice) or (at := np.asarray(at)).dtype == bool:
            return self[:][at]
        self.is_sampled = True
        flat = at.ravel().astype(np.int64, copy=False)
        if len(flat) and not 0 <= flat.min() <= flat.max() < len(self):
            flat = np.arange(len(self))[flat]  # It counts from the end, or raises.
        found = [self._gather(flat[n : n + _AT_ONCE]) for n in range(0, len(flat) or 1, _AT_ONCE)]
        return np.concatenate(found).reshape(at.shape + self.shape[1:])

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.asarray(self[:], dtype)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        arrays = (each[:] if isinstance(each, Paged) else each for each in inputs)
        return getattr(ufunc, method)(*arrays, **options)

    def __iter__(self) -> Iterator[Any]:
        return iter(self[:])

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self[:], name)

    def prefetch(self, start: int, stop: int) -> None:
        self._gather(np.arange(start // self._items * self._items, stop, self._items))

    def _slice(self, start: int, stop: int) -> np.ndarray:
        found, first = np.empty((max(stop - start, 0), self._width), self.dtype), start
        while first < stop:
            last = min(stop, (first // self._items + 1) * self._items)
            own = found[first - start : last - start]
            if not self._copied(first, own):
                self.prefetch(first, min(stop, first + _AHEAD * self._items))
                if not self._copied(first, own):
                    own[:] = self._gather(np.arange(first, last))
            first = last
        return found

    def _copied(self, start: int, into: np.ndarray) -> bool:
        """Fill an array from one page, and tell whether that was there."""
        cache, (page, place) = self._cache, divmod(start, self._items)
        version, slot = self._versions[page], self._slots[page]
        into[:] = cache.slots(self.dtype, self._width)[slot, place : place + len(into)]
        if is_there := cache.versions[slot] == version:
            cache.used[slot] = time.time_ns()
        return is_there

    def _gather(self, places: np.ndarray) -> np.ndarray:
        found, missed = self._cached(places)
        if len(missed):  # Another rank may have fetched them.
            self._look_up()
            found, missed = self._cached(places)
        if len(missed):
            found[missed] = self._fetched(places[missed])
            self._look_up()
        return found

    def _look_up(self) -> None:
        pages, slots, versions = self._cache.find(self._key, len(self._slots))
        self._slots[pages], self._versions[pages] = slots, versions

    def _cached(self, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The items, and those of them that are wrong because their page was not there."""
        cache, pages = self._cache, places // self._items
        versions, slots = self._versions[pages], self._slots[pages]
        found = cache.slots(self.dtype, self._width)[slots, places - pages * self._items]
        is_there = cache.versions[slots] == versions
        cache.used[slots[is_there]] = time.time_ns()
        return found, np.flatnonzero(~is_there)

    def _fetched(self, places: np.ndarray) -> np.ndarray:
        found, order = np.empty((len(places), self._width), self.dtype), places.argsort()
        places, items = places[order], self._items
        pages = np.unique(places // items)
        if pages[0] == self._next_page:
            further = np.arange(pages[-1], min(pages[-1] + _AHEAD, len(self._slots)))
            is_there = self._cache.versions[self._slots[further]] == self._versions[further]
            pages = np.union1d(pages, further[~is_there])
        self._next_page = pages[-1] + 1

        def fetch(run: np.ndarray) -> None:
            start, stop = int(run[0]) * items, min(int(run[-1] + 1) * items, len(self))
            values = self._read(start, stop).reshape(-1, self._width)
            own = slice(*places.searchsorted([start, stop]))
            found[order[own]] = values[places[own] - start]
            for number, page in enumerate(run.tolist()):
                self._cache.put(self._key + page, values[number * items :][:items].tobytes())

        breaks = (np.diff(pages) > 1) | (pages[1:] % _RUN == 0)
        list(_requests.map(fetch, np.split(pages, np.flatnonzero(breaks) + 1)))
        return found
