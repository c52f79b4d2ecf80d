"""A few transfers at once, because one connection to S3 is far slower than a cloud network."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")
_THREADS = 6


def in_parallel(work: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """`work` for each item, in order. After a failure no new item starts, and it is raised.

    These are daemon threads and not an executor, whose threads would hold up Ctrl-C, and which
    takes no work once the interpreter has begun to exit.
    """
    waiting = list(enumerate(items))[::-1]
    results: dict[int, R] = {}
    failures: list[BaseException] = []

    def serve() -> None:
        while not failures:
            try:
                index, item = waiting.pop()
            except IndexError:
                return
            try:
                results[index] = work(item)
            except BaseException as error:
                failures.append(error)

    threads = [threading.Thread(target=serve, daemon=True) for _ in items[:_THREADS]]
    try:
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    finally:
        waiting.clear()
    if failures:
        raise failures[0]
    return [results[index] for index in range(len(items))]
