"""Where a chart's marks go. The template draws them, and so is the one place that escapes text."""

from __future__ import annotations

import bisect
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from trainer.report import names

LEFT, RIGHT, TOP, BOTTOM = 56, 460, 12, 200
_SCATTER_RIGHT, _SCATTER_BOTTOM = 980, 400  # It takes the page's width, to have room for names.
_MOST_POINTS = 400

Point = tuple[float, float]


@dataclass(frozen=True)
class Axis:
    ticks: dict[float, str]  # by value, from the lowest to the highest
    pixels: tuple[int, int]

    def place(self, value: float) -> float:
        return round(float(np.interp(value, [min(self.ticks), max(self.ticks)], self.pixels)), 1)


@dataclass(frozen=True)
class Series:
    name: str
    points: Sequence[Point]
    colour: int = 0
    dashed: bool = False
    hints: Sequence[str] = ()  # one for each point
    joined: bool = True  # by a line


@dataclass(frozen=True)
class Chart:
    title: str
    x_title: str
    x: Axis
    y: Axis
    series: list[Series]
    marker: float | None = None  # on the x axis
    named: Sequence[names.Name] = ()


def over_steps(
    title: str, series: Iterable[Series], steps: int, marker: int | None = None
) -> Chart | None:
    drawn = [one for one in series if one.points]
    if not drawn:
        return None
    values = [y for one in drawn for _, y in one.points]
    x = Axis(_ticks(0, max(steps, 4)), (LEFT, RIGHT))
    y = Axis(_ticks(min(0, *values), max(values)), (BOTTOM, TOP))
    return Chart(title, "step", x, y, drawn, marker)


def against_support(title: str, labels: Mapping[str, tuple[int, float]]) -> Chart:
    """Each label's F1 over its training rows, on a log scale that has a place for none.

    The weakest labels are named first, and of equally weak ones those with the most rows.
    """

    def scaled(rows: int) -> float:
        return math.log10(rows) if rows else -0.3

    ordered = sorted(labels.items(), key=lambda item: (item[1][1], -item[1][0]))
    points = [(scaled(rows), f1) for _, (rows, f1) in ordered]
    hints = [f"{name}: F1 {f1:.3f}, {rows:,} in train" for name, (rows, f1) in ordered]
    ticks = {scaled(n): f"{n:,}" for n in _round_counts([rows for rows, _ in labels.values()])}
    x, y = Axis(ticks, (LEFT, _SCATTER_RIGHT)), Axis(_ticks(0, 1), (_SCATTER_BOTTOM, TOP))
    dots = [(x.place(rows), y.place(f1)) for rows, f1 in points]
    area = (LEFT, 0, _SCATTER_RIGHT + 20, _SCATTER_BOTTOM + 7)
    named = list(names.placed([name for name, _ in ordered], dots, area))
    series = Series("F1", points, hints=hints, joined=False)
    return Chart(title, "training examples", x, y, [series], named=named)


def reliability(title: str, bins: Sequence[Mapping[str, float]]) -> Chart:
    points = [(each["score"], each["right"]) for each in bins]
    hints = [f"{b['count']:,} scored about {b['score']:.2f}: {b['right']:.1%} right" for b in bins]
    ideal = Series("ideal", [(0, 0), (1, 1)], colour=6, dashed=True)
    x, y = Axis(_ticks(0, 1), (LEFT, RIGHT)), Axis(_ticks(0, 1), (BOTTOM, TOP))
    return Chart(title, "score", x, y, [Series("share right", points, hints=hints), ideal])


def curve(lines: Iterable[Mapping], key: str) -> list[Point]:
    """`key` by step, where it is a number. A long run's points are averaged into a few hundred."""
    points = [(line["step"], line[key]) for line in lines if line.get(key) is not None]
    points = [point for point in points if math.isfinite(point[1])]
    if len(points) <= _MOST_POINTS:
        return points
    return [tuple(part.mean(axis=0)) for part in np.array_split(np.array(points), _MOST_POINTS)]


def _round_counts(counts: Sequence[int]) -> list[int]:
    """Those of 0, 1, 2, 5, 10, 20 and so on that reach from the least count to above the most."""
    ladder = [0, *(n * 10**power for power in range(12) for n in (1, 2, 5))]
    return ladder[bisect.bisect(ladder, min(counts)) - 1 : bisect.bisect(ladder, max(counts)) + 1]


def _ticks(low: float, high: float) -> dict[float, str]:
    """Round numbers that reach from `low` to `high` in about five strides."""
    high = high if high > low else low + 1
    power = 10.0 ** math.floor(math.log10((high - low) / 5))
    stride = next(n * power for n in (1, 2, 5, 10) if n * power * 6 >= high - low)
    places = range(math.floor(low / stride), math.ceil(round(high / stride, 9)) + 1)
    return {n * stride: _written(n * stride, tiny=stride < 1e-3) for n in places}


def _written(value: float, tiny: bool) -> str:
    """All the ticks of an axis look alike: 5e-5 and 1e-4, or 0.05 and 0.1."""
    if tiny and value:
        return np.format_float_scientific(float(f"{value:.3e}"), trim="-", exp_digits=1)
    return f"{value:,.7g}"
