"""The results as Markdown tables and one plot."""

from __future__ import annotations

from pathlib import Path
from statistics import median
from typing import NamedTuple

Results = dict[str, list[dict[str, float]]]  # each trial's rounds

# The title, the start of its trials' names, and those of the peer's, of which the best counts.
COMPARISONS = (
    ("BERT-base, fp32", "base", ("base", "base ranks")),
    ("BERT-base, fp32, ranks", "base ranks", ("base ranks",)),
    ("BERT-base, bf16", "bf16", ("bf16",)),
    ("BERT-base, fp32, length 512", "long", ("long",)),
    ("BERT-Tiny", "tiny", ("tiny", "tiny ranks")),
    ("BERT-Tiny, ranks", "tiny ranks", ("tiny ranks",)),
    ("distilroberta-base", "distilroberta", ("distilroberta",)),
    ("ModernBERT-base", "modernbert", ("modernbert",)),
)
_PEER_WAYS = ("", ", torch.compile")
HEADS = ("rcnn", "rcnn-att")  # each timed against the default head


class Comparison(NamedTuple):
    title: str
    ours: list[float]  # a rate for each round
    plain: list[float]  # without the fused kernels; empty where that was not timed
    peer: list[float]


def compared(results: Results) -> list[Comparison]:
    """The peer counts at its best, which includes torch.compile where that won."""
    rows = []
    for title, name, peers in COMPARISONS:
        ways = [f"{peer} peer{way}" for peer in peers for way in _PEER_WAYS]
        tried = [_values(results, way) for way in ways if way in results]
        if (ours := _values(results, f"{name} ours")) and tried:
            plain = _values(results, f"{name} plain")
            rows.append(Comparison(title, ours, plain, max(tried, key=median)))
    return rows


def markdown(results: Results, flops_an_example: float) -> str:
    def middle(name: str) -> float:
        return median(_values(results, name))

    lines = [
        "| Examples a second | trainer | Peer | Ratio | Plain kernels | Ratio |",
        "|---" * 6 + "|",
    ]
    for row in compared(results):
        cells = [row.title, _spread(row.ours)]
        for other in (row.peer, row.plain):
            cells += (
                [_spread(other), f"{median(row.ours) / median(other):.2f}"] if other else ["", ""]
            )
        lines.append(f"| {' | '.join(cells)} |")
    if {"base ours", "matmul"} <= results.keys():
        useful, limit = middle("base ours") * flops_an_example / 1e9, middle("matmul")
        lines += ["", f"Useful work: {useful:.0f} of {limit:.0f} GFLOP/s ({useful / limit:.0%})"]
    if {"base ours", "base ranks ours"} <= results.keys():
        lines.append(
            f"Ranks against one process: {middle('base ranks ours') / middle('base ours'):.0%}"
        )
    for head in HEADS:
        if {"base ours", f"base ours, {head}"} <= results.keys():
            added = middle("base ours") / middle(f"base ours, {head}") - 1
            lines.append(f"--head {head} adds {added:.0%} to a step")
    lines += ["", "| Trial | Median (least to most) |", "|---|---|"]
    for name, rounds in results.items():
        measures = (f"{key} {_spread(_values(results, name, key))}" for key in rounds[0])
        lines.append(f"| {name} | {'; '.join(measures)} |")
    return "\n".join(lines)


def plot(results: Results, title: str, path: Path) -> None:
    from matplotlib.figure import Figure

    rows = compared(results)[::-1]
    figure = Figure(figsize=(7.5, 3.6), layout="constrained")
    axes = figure.subplots()
    for place, (_, ours, _, peer) in enumerate(rows):
        for values, shift, colour in ((ours, 0.19, "#1f6fb2"), (peer, -0.19, "#b0b0b0")):
            middle, least, most = (f(values) / median(peer) for f in (median, min, max))
            whisker = [[middle - least], [most - middle]]
            axes.barh(place + shift, middle, 0.36, xerr=whisker, color=colour)
    axes.set_yticks(range(len(rows)), [row[0] for row in rows])
    axes.set(xlabel="speed, with the peer's median as 1", title=title)
    axes.legend(axes.patches[:2], ["trainer", "transformers"], frameon=False)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)


def _values(results: Results, name: str, key: str = "rate") -> list[float]:
    return [found[key] for found in results.get(name, ())]


def _spread(values: list[float]) -> str:
    middle, least, most = (
        f"{f(values):.3g}" if max(values) < 100 else f"{f(values):.0f}" for f in (median, min, max)
    )
    return middle if len(values) == 1 else f"{middle} ({least} to {most})"
