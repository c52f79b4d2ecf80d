"""Expand a file, folder or glob into files, and suggest a near name for a missing path."""

from __future__ import annotations

import difflib
import fnmatch
import itertools
import re
from collections.abc import Iterator
from contextlib import suppress

from trainer.errors import TrainerError
from trainer.storage import paths
from trainer.storage.errors import NotFound
from trainer.storage.stores import Store, store_for

_WILDCARD = re.compile(r"[*?[]")
_MOST_NAMES = 5000  # A suggestion is not worth listing a huge bucket.


def expand(path: str) -> list[str]:
    """The sorted files that a file, a folder or a glob stands for. Hidden files are left out.

    A folder stands for the files directly in it; `folder/**` reaches those below too.
    """
    store = store_for(path)
    if store.is_file(path):
        return [path]
    if store.exists(path) or not _WILDCARD.search(path):
        found = sorted(_matches(store, path, ["*"]))
    else:
        folder, pattern = _split_pattern(path)
        found = sorted(set(_matches(store, folder, pattern.split("/"))))
    if not found:
        raise not_found(path)
    return found


def not_found(path: str) -> NotFound:
    """The error for a path without files, with the nearest name that does exist."""
    store = store_for(path)
    pattern = _WILDCARD.search(path)
    problem = f"no file matches {path}." if pattern else f"{path} does not exist."
    with suppress(TrainerError):  # Without the right to list there is no suggestion.
        if store.exists(path):
            return NotFound(f"{path} is a folder. Name a file{_holdings(store, path)}.")
        if pattern:
            folder = _split_pattern(path)[0]
            if store.exists(folder):
                return NotFound(f"{problem} Try another pattern{_holdings(store, folder)}.")
            path = folder
        return NotFound(f"{problem} {_nearest(store, path.rstrip('/'))}")
    return NotFound(f"{problem} Check the path.")


def _nearest(store: Store, path: str) -> str:
    """Advice on the first part of `path` that is missing."""
    folder, name = _split(path)
    while not (names := _names(store, folder)) and _split(folder.rstrip("/"))[1]:
        if folder.rstrip("/").count("/") == 2 and paths.is_remote(folder):
            break  # The bucket itself is empty.
        folder, name = _split(folder.rstrip("/"))
    by_spelling = {other.rstrip("/").lower(): other for other in names}
    if name + "/" in names:
        return f"The folder {folder}{name} is empty."
    close = difflib.get_close_matches(name.lower(), by_spelling, n=3)
    if close:
        return f"Did you mean {' or '.join(folder + by_spelling[word] for word in close)}?"
    return f"Check the path{_holdings(store, folder)}."


def _holdings(store: Store, folder: str) -> str:
    names = _names(store, folder)
    shown = ", ".join(names[:6]) + (", …" if len(names) > 6 else "")
    return f"; {folder or 'the current folder'} holds {shown}" if names else ""


def _names(store: Store, folder: str) -> list[str]:
    names = itertools.islice(store.children(folder), _MOST_NAMES)
    return sorted(name for name in names if not name.startswith("."))


def _matches(store: Store, folder: str, parts: list[str]) -> Iterator[str]:
    part, rest = parts[0], parts[1:]
    if rest and not _WILDCARD.search(part):
        yield from _matches(store, paths.join(folder, part), rest)
    elif part == "**":
        files = [name for name in store.walk(folder) if "/." not in "/" + name]
        for below in {"", *(name[:end] for name in files for end in _slashes(name))}:
            yield from _matches(store, paths.join(folder, below), rest or ["*"])
    else:
        for name in store.children(folder):
            hidden = name.startswith(".") and not part.startswith(".")
            if hidden or name.endswith("/") != bool(rest):
                continue
            if fnmatch.fnmatchcase(name.rstrip("/"), part or "*"):
                path = paths.join(folder, name)
                yield from _matches(store, path, rest) if rest else [path]


def _slashes(name: str) -> list[int]:
    return [index for index, letter in enumerate(name) if letter == "/"]


def _split_pattern(path: str) -> tuple[str, str]:
    """The folder before the first wildcard, and the rest."""
    folder = _split(_WILDCARD.split(path)[0])[0]
    return folder, path[len(folder) :]


def _split(path: str) -> tuple[str, str]:
    """The folder, with its closing slash, and the last name."""
    folder, slash, name = path.rpartition("/")
    return folder + slash, name
