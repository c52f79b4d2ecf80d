"""Lists, tuples and objects that a program has printed into a table's cell."""

from __future__ import annotations

import ast
import json
import re
import warnings
from typing import Any

_STRING = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_ATOM = rf"{_STRING}|[-+]?\d[\d.]*(?:[eE][-+]?\d+)?|True|False|\.\.\."
_MEMBER = re.compile(rf"(?:np\.\w+\(({_ATOM})\)|({_ATOM}))(\s+(?=[-+'\"\w.]))?")
_CALL = re.compile(r"(?:array|tensor|list)\((\[.*\])(?:,\s*dtype=.*)?\)|c(\(.*\))", re.DOTALL)
_INNER_ARRAY = re.compile(rf"({_STRING})|\barray(?=\()|,\s*dtype=[\w'<]+")
_OPENING = re.compile(r"""[\[({]\s*['"\[{]""")


def parse(text: str) -> list[Any] | dict[Any, Any] | None:
    """The value as JSON, Python, NumPy or R prints it. Tuples and sets become lists.

    None for any other text.
    """
    if call := _CALL.fullmatch(text):
        text = call[1] or f"[{call[2][1:-1]}]"
    if text[:1] + text[-1:] not in ("[]", "()", "{}"):
        return None
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        text = _INNER_ARRAY.sub(lambda found: found[1] or "", text)  # as `datasets` writes CSV
        value = _literal(_MEMBER.sub(_with_comma, text))
    if isinstance(value, set):
        return sorted(value, key=str)
    return value if isinstance(value, dict | list) else [*value] if type(value) is tuple else None


def unpacked(cell: Any) -> Any:
    """What a cell holds: the printed value, if it is one, and else the cell itself."""
    value = parse(cell.strip()) if isinstance(cell, str) else None
    return cell if value is None else value


def looks_printed(text: str) -> bool:
    """Whether a text opens as a printed value does, so that its commas do not separate labels."""
    return _OPENING.match(text) is not None


def _with_comma(member: re.Match[str]) -> str:
    """NumPy leaves out the commas, and Python would join the strings on either side."""
    return (member[1] or member[2]) + ("," if member[3] else "")


def _literal(text: str) -> Any:
    try:
        with warnings.catch_warnings(action="ignore"):
            value = ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return None
    return None if isinstance(value, list) and ... in value else value  # NumPy shortened it.
