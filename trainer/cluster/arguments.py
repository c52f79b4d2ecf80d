"""Reading and editing a command line in place, so that the rest stays as the user wrote it."""

from __future__ import annotations

from collections.abc import Callable, Sequence


def take(
    argv: Sequence[str], wanted: Callable[[str], object]
) -> tuple[list[tuple[str, str | None]], list[str]]:
    """Split into the wanted flags, each with its value if it has one, and the other words."""
    taken: list[tuple[str, str | None]] = []
    rest: list[str] = []
    words = list(argv)
    while words:
        word = words.pop(0)
        flag, equals, value = word.partition("=")
        if not wanted(flag):
            rest.append(word)
        elif equals:
            taken.append((flag, value))
        else:
            taken.append((flag, words.pop(0) if words and _is_value(words[0]) else None))
    return taken, rest


def with_value(argv: Sequence[str], flag: str, *values: str) -> list[str]:
    """`argv` with `flag` given once for each of `values`, and not otherwise."""
    rest = take(argv, flag.__eq__)[1]
    for value in values:
        rest += [flag, value] if _is_value(value) else [f"{flag}={value}"]
    return rest


def _is_value(word: str) -> bool:
    return not word.startswith("-") or word[1:2].isdigit()
