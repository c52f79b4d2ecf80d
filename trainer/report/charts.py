"""Where a chart's marks go. The template draws them, and so is the one place that escapes text."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

WIDTH, HEIGHT = 480, 240
LEFT, RIGHT, TOP, BOTTOM = 56, 460, 12, 200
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
    hints: Sequence[str] = ()  # one for each point, of a series that is drawn as dots alone


@dataclass(frozen=True)
class Chart:
    title: str
    x_title: str
    x: Axis
    y: Axis
    series: list[Series]
    marker: float | None = None  # on the x axis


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
    """Each label's F1 over its training rows, on a log scale that has a place for none."""

    def scaled(rows: int) -> float:
        return math.log10(rows) if rows else -0.5

    decades = max(1, math.ceil(max(scaled(rows) for rows, _ in labels.values())))
    ticks = {scaled(rows): f"{rows:,}" for rows in [0, *(10**n for n in range(decades + 1))]}
    points = [(scaled(rows), f1) for rows, f1 in labels.values()]
    hints = [f"{name}: F1 {f1:.3f}, {rows:,} in train" for name, (rows, f1) in labels.items()]
    x, y = Axis(ticks, (LEFT, RIGHT)), Axis(_ticks(0, 1), (BOTTOM, TOP))
    return Chart(title, "training examples", x, y, [Series("F1", points, hints=hints)])


def curve(lines: Iterable[Mapping], key: str) -> list[Point]:
    """`key` by step, where it is a number. A long run's points are averaged into a few hundred."""
    points = [(line["step"], line[key]) for line in lines if line.get(key) is not None]
    points = [point for point in points if math.isfinite(point[1])]
    if len(points) <= _MOST_POINTS:
        return points
    return [tuple(part.mean(axis=0)) for part in np.array_split(np.array(points), _MOST_POINTS)]


def _ticks(low: float, high: float) -> dict[float, str]:
    """Round numbers that reach from `low` to `high` in about five strides."""
    high = high if high > low else low + 1
    power = 10.0 ** math.floor(math.log10((high - low) / 5))
    stride = next(n * power for n in (1, 2, 5, 10) if n * power * 6 >= high - low)
    places = range(math.floor(low / stride), math.ceil(round(high / stride, 9)) + 1)
    return {n * stride: f"{n * stride:,.7g}" for n in places}
