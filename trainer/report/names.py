"""Where the names of a scatter plot's dots go, so that none covers a dot or another name."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from trainer.report.table import width

MOST_TRIED = 200  # With thousands of labels, the plot is full long before that.
_LONGEST = 28  # characters
_COLUMN, _LINE = 6.4, 13.0  # a narrow character's width and a line's height, in the plot's units
_DOT, _GAP = 4.5, 8.0
_LINES_AWAY = (0, -1, 1, -2, 2, -3, 3, -4, 4, -5, 5)

Box = tuple[float, float, float, float]  # left, top, right, bottom


class Name(NamedTuple):
    text: str
    dot: tuple[float, float]
    x: float  # of its end that is nearest to the dot
    y: float
    on_left: bool


def placed(texts: Sequence[str], dots: Sequence[tuple[float, float]], area: Box) -> Iterator[Name]:
    """Each name in turn takes the nearest free place in `area`. One that has none is left out."""
    centres = np.unique(np.array(dots), axis=0)
    taken = np.hstack([centres - _DOT, centres + _DOT])
    for whole, dot in itertools.islice(zip(texts, dots, strict=True), MOST_TRIED):
        text = whole if len(whole) <= _LONGEST else whole[: _LONGEST - 1] + "…"
        for lines, side in itertools.product(_LINES_AWAY, (1, -1)):
            x, y = dot[0] + side * (_GAP + 2 * abs(lines)), dot[1] + lines * _LINE
            left, right = sorted((x, x + side * width(text) * _COLUMN))
            box = np.array([left, y - _LINE / 2 + 0.5, right, y + _LINE / 2 - 0.5])
            fits = (box[:2] >= area[:2]).all() and (box[2:] <= area[2:]).all()
            if fits and not ((box[:2] < taken[:, 2:]) & (box[2:] > taken[:, :2])).all(1).any():
                taken = np.vstack([taken, box])
                yield Name(text, dot, round(x, 1), round(y, 1), side < 0)
                break
