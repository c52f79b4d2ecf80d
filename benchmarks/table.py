"""The results as Markdown tables and one plot."""

from __future__ import annotations

from pathlib import Path
from statistics import median

Results = dict[str, list[dict[str, float]]]  # each trial's rounds

# The title, our trial, the peer's trials (of which the best counts), the measure and the target.
COMPARISONS = (
    ("BERT-base fp32, one process", "base ours", ("base peer", "base ranks peer"), "rate", 1.5),
    ("BERT-base bf16, one process", "bf16 ours", ("bf16 peer",), "rate", 1.4),
    ("BERT-base fp32, ranks", "base ranks ours", ("base ranks peer",), "rate", 1.3),
    ("BERT-Tiny, one process", "tiny ours", ("tiny peer",), "rate", 1.2),
    ("BERT-Tiny, ranks", "tiny ranks ours", ("tiny ranks peer",), "rate", 1.2),
    ("BERT-base, predict", "infer ours", ("infer peer",), "predict", 1.3),
    ("BERT-base, embed", "infer ours", ("infer peer",), "embed", 1.3),
)
HEADS = ("rcnn", "rcnn-att")  # each timed against the default head


def compared(results: Results) -> list[tuple[str, list[float], list[float], float]]:
    """The peer counts at its best, which includes torch.compile where that was tried and won."""
    rows = []
    for title, ours, peers, key, target in COMPARISONS:
        names = [n for peer in peers for n in (peer, f"{peer}, torch.compile") if n in results]
        if ours in results and names:
            best = max((_values(results, name, key) for name in names), key=median)
            rows.append((title, _values(results, ours, key), best, target))
    return rows


def markdown(results: Results, flops_an_example: float) -> str:
    def middle(name: str, key: str = "rate") -> float:
        return median(_values(results, name, key))

    lines = ["| Examples a second | trainer | Peer | Ratio | Target |", "|---|---|---|---|---|"]
    for title, ours, peer, target in compared(results):
        ratio = median(ours) / median(peer)
        lines.append(f"| {title} | {_spread(ours)} | {_spread(peer)} | {ratio:.2f} | {target} |")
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
    figure = Figure(figsize=(7.5, 3.2), layout="constrained")
    axes = figure.subplots()
    for place, (_, ours, peer, _) in enumerate(rows):
        for values, shift, colour in ((ours, 0.19, "#1f6fb2"), (peer, -0.19, "#b0b0b0")):
            middle, least, most = (f(values) / median(peer) for f in (median, min, max))
            whisker = [[middle - least], [most - middle]]
            axes.barh(place + shift, middle, 0.36, xerr=whisker, color=colour)
    axes.set_yticks(range(len(rows)), [row[0] for row in rows])
    axes.set(xlabel="speed, with the peer's median as 1", title=title)
    axes.legend(axes.patches[:2], ["trainer", "transformers"], frameon=False)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)


def _values(results: Results, name: str, key: str) -> list[float]:
    return [found[key] for found in results[name]]


def _spread(values: list[float]) -> str:
    middle, least, most = (
        f"{f(values):.3g}" if max(values) < 100 else f"{f(values):.0f}" for f in (median, min, max)
    )
    return middle if len(values) == 1 else f"{middle} ({least} to {most})"
