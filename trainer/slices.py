"""Work on many rows is done a slice at a time."""

from __future__ import annotations

from collections.abc import Iterator


def slices(count: int, size: int) -> Iterator[slice]:
    """They cover `count` items in order, `size` at a time."""
    return (slice(first, min(first + size, count)) for first in range(0, count, size))


def ranges(count: int, size: int) -> list[range]:
    return [range(count)[some] for some in slices(count, size)]
