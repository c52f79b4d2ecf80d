"""Threads that keep a device busy, by working before it and after it."""

from __future__ import annotations

import sys
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

T = TypeVar("T")


def ahead(items: Iterator[T], count: int) -> Generator[T, None, None]:
    """`items`, none of which is None, with the next `count` always under way."""
    pool = ThreadPoolExecutor(1, "input")
    try:
        waiting = deque(pool.submit(next, items, None) for _ in range(count))
        while (item := waiting.popleft().result()) is not None:
            waiting.append(pool.submit(next, items, None))
            yield item
    finally:
        pool.shutdown(cancel_futures=True)


@contextmanager
def behind() -> Iterator[Callable[[Callable[[], object]], None]]:
    """Yields a function that starts some work, once the work before it has ended well."""
    running: list[Future[object]] = []

    def start(work: Callable[[], object]) -> None:
        wait()
        running.append(pool.submit(work))

    def wait() -> None:
        while running:
            running.pop().result()

    with ThreadPoolExecutor(1) as pool:
        yield start
        wait()


@contextmanager
def taking_short_turns() -> Iterator[None]:
    """Or the thread that feeds the device waits 5 ms for Python's lock after each NumPy call."""
    usual = sys.getswitchinterval()
    sys.setswitchinterval(2e-4)
    try:
        yield
    finally:
        sys.setswitchinterval(usual)
