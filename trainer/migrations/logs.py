"""The log of a cluster job from before status records."""

from __future__ import annotations

import re

_LINE = re.compile(r"\bstep ([\d,]+)/([\d,]+)\s+loss (-?\d+\.?\d*(?:e[-+]\d+)?)(?:.*\s(\w+) left)?")


def progress(log: list[str]) -> tuple[int, int, float, str | None] | None:
    """The step, the steps, the loss and the time left, from the last progress line."""
    if (found := next(filter(None, map(_LINE.search, reversed(log))), None)) is None:
        return None
    return int(found[1].replace(",", "")), int(found[2].replace(",", "")), float(found[3]), found[4]
