"""Settings ranked by their mean dev score over seeds and folds, for `sweep` and `compare`."""

from __future__ import annotations

import math
import statistics
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from trainer.console import count
from trainer.report import paired, scores
from trainer.report.runs import Run
from trainer.report.table import table
from trainer.settings import flag
from trainer.tasks import registry


@dataclass(frozen=True)
class Group:
    """The runs of one setting."""

    settings: dict[str, Any]  # those that tell it from the other groups
    paths: list[str]  # of all its runs, with a result or not
    runs: list[Run]

    def __str__(self) -> str:
        return " ".join(f"{flag(name)} {shown(value)}" for name, value in self.settings.items())


class Ranking:
    """The best group is chosen on dev alone, among those in which every run has a score."""

    def __init__(self, groups: Sequence[Group]) -> None:
        self.groups = list(groups)
        self._scored = [run for group in groups for run in group.runs if run.summary.get("dev")]
        self.metric: str | None = None
        self._sign: int | None = None
        if self._scored:
            self.metric, self._sign = _measure(self._scored[0])
        ranked = (group for group in groups if self.scores(group))
        self._ranked = sorted(ranked, key=lambda group: -(self._sign or 0) * self._mean(group))
        self._whole = [g for g in self._ranked if len(self.scores(g)) == len(g.paths)]
        self.best = self._whole[0] if self._whole and self._sign and self._same_dev() else None

    def scores(self, group: Group, split: str = "dev") -> dict[str, float]:
        """By each run's path, for the runs whose score is a number."""
        found = {run.path: (run.summary.get(split) or {}).get(self.metric) for run in group.runs}
        return {k: v for k, v in found.items() if isinstance(v, float) and math.isfinite(v)}

    def gap(self, group: Group) -> paired.Gap | None:
        """How far the group is behind the best one. None with under two pairs of runs."""
        if self.best is None or self._sign is None or group is self.best:
            return None
        ahead, behind = (self._by_repeat(each) for each in (self.best, group))
        differences = [self._sign * (ahead[key] - behind[key]) for key in ahead if key in behind]
        if len(differences) < 2:
            return None
        run = self.best.runs[0]
        return paired.gap(differences, _overlap(run), 1 / run.summary["dev"]["examples"])

    def to_json(self, key: str) -> dict[str, Any]:
        """The groups are listed under `key`, and `best` is a place in that list."""
        return {
            "metric": self.metric,
            "best": next((at for at, g in enumerate(self.groups) if g is self.best), None),
            "verdict": " ".join(self._verdict()),
            key: [self._entry(group) for group in self.groups],
        }

    def text(self) -> str:
        names = list(self.groups[0].settings)
        heads = [f"mean dev {self.metric or 'score'}", "std", "behind the best"]
        rows = [[*map(flag, names), "runs", *heads, f"{paired.LEVEL:.0%} interval"]]
        for group in [*self._ranked, *(g for g in self.groups if not self.scores(g))]:
            found, gap = self.scores(group), self.gap(group)
            figures = (*_spread(found), gap.mean if gap else None)
            rows.append(
                [
                    *map(shown, group.settings.values()),
                    f"{len(found)} of {len(group.paths)}",
                    *("-" if figure is None else f"{figure:.4f}" for figure in figures),
                    _interval(gap) if gap else "-",
                    self._note(group),
                ]
            )
        shape = table(rows, left=(*range(len(names)), len(rows[0])))
        return "\n".join([shape, "", *self._verdict()])

    def _entry(self, group: Group) -> dict[str, Any]:
        found, gap = self.scores(group), self.gap(group)
        entry = {"settings": group.settings, "runs": group.paths}
        return entry | {
            "scores": [found.get(path) for path in group.paths],
            **dict(zip(("mean", "std"), _spread(found), strict=True)),
            **dict(
                zip(("test_mean", "test_std"), _spread(self.scores(group, "test")), strict=True)
            ),
            "behind_best": gap._asdict() if gap else None,
        }

    def _note(self, group: Group) -> str:
        if len(self.scores(group)) < len(group.paths):
            return "incomplete"
        if group is self.best:
            return "best" * (len(self.groups) > 1)
        return "cannot be told from the best" if self.best and not self._is_behind(group) else ""

    def _verdict(self) -> Iterator[str]:
        if self.best is None:
            yield f"No setting is chosen, because {self._obstacle()}."
            return
        if len(self.groups) > 1:
            yield f"The best mean dev {self.metric} is that of {self.best}."
        for second in self._whole[1:2]:
            yield self._against(second)
        if left_out := len(self.groups) - len(self._whole):
            yield f"The choice leaves out {count(left_out, 'incomplete setting')}."
        mean, std = _spread(self.scores(self.best, "test"))
        if mean is not None:
            spread = "" if std is None else f" (std {std:.4f})"
            whose = "The best setting's" if len(self.groups) > 1 else "The"
            yield f"{whose} mean test {self.metric} is {mean:.4f}{spread}."
        devs = [run.summary["dev"] for run in self._scored]
        if any(dev.get("seen_examples") == dev.get("all_rows", dev)["examples"] for dev in devs):
            yield "Every dev row was also trained on, so the scores say nothing about new texts."
        elif any("all_rows" in dev for dev in devs):
            yield "The scores leave out the dev rows that were also trained on."

    def _against(self, second: Group) -> str:
        if not (gap := self.gap(second)):
            return (
                f"It cannot be told from the next, {second}: that takes at least two seeds or "
                "folds that both have run."
            )
        figures = (
            f"the gap is {gap.mean:.4f} over {gap.pairs} pairs of runs, with a "
            f"{paired.LEVEL:.0%} interval of {_interval(gap)}"
        )
        if self._is_behind(second):
            return f"It beats the next, {second}: {figures}."
        return f"It cannot be told from the next, {second}: {figures}."

    def _obstacle(self) -> str:
        if not self._whole:
            return "none has a dev score from all its runs"
        if not self._sign:
            return "the runs' task is not installed"
        return "the settings were not scored on the same dev rows"

    def _is_behind(self, group: Group) -> bool:
        gap = self.gap(group)
        return gap is not None and gap.low > 0

    def _mean(self, group: Group) -> float:
        return statistics.fmean(self.scores(group).values())

    def _by_repeat(self, group: Group) -> dict[Any, float]:
        found = self.scores(group)
        return {run.repeat: found[run.path] for run in group.runs if run.path in found}

    def _same_dev(self) -> bool:
        """Whether all runs take dev from one source, and equal seeds and folds the same rows."""
        rows = {(run.repeat, run.rows_of("dev")) for run in self._scored}
        sources = {run.source_of("dev") for run in self._scored}
        return len(sources) == 1 and len(rows) == len({repeat for repeat, _ in rows})


def shown(value: Any) -> str:
    """A setting's value in a table."""
    if isinstance(value, list | tuple):
        return ", ".join(map(str, value)) or "-"
    return "-" if value is None else f"{value:g}" if type(value) is float else str(value)


def _measure(run: Run) -> tuple[str, int | None]:
    """The run's --best-metric, and 1 or -1 as more or less of it is better, if that is known."""
    metric = run.summary.get("best_metric") or next(iter(scores.metrics(run.summary["dev"])))
    spec = registry.installed().get(run.settings["task"])
    return metric, (-1 if metric in spec.lower_is_better else 1) if spec else None


def _overlap(run: Run) -> float:
    """Dev rows over training rows, where dev is held out of --train."""
    if "dev" in run.fingerprints:
        return 0.0
    folds = run.settings.get("folds")
    share = 1 / folds if folds else run.settings.get("dev_fraction", 0.0)
    return share / (1 - share)


def _spread(found: Mapping[str, float]) -> tuple[float | None, float | None]:
    """The mean and the sample standard deviation, where there are scores enough."""
    values = list(found.values())
    mean = statistics.fmean(values) if values else None
    return mean, statistics.stdev(values) if len(values) > 1 else None


def _interval(gap: paired.Gap) -> str:
    return f"{gap.low:.4f} to {gap.high:.4f}"
