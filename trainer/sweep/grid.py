"""From a sweep's flags to its runs: a trial for each setting, and a run for each seed and fold."""

from __future__ import annotations

import hashlib
import itertools
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from trainer import settings, storage
from trainer.errors import UsageError
from trainer.settings import flag
from trainer.sweep.settings import USUAL_SEEDS, SweepOptions
from trainer.tasks import registry
from trainer.training.settings import TrainSettings

MOST_RUNS = 1000
DECLARED = settings.declared(TrainSettings)
_NOT_VARIED = {
    "seed": "Use --seeds N.",
    "fold": "Use --folds K.",
    **dict.fromkeys(("config", "output", "overwrite"), "It is one for the whole sweep."),
    **dict.fromkeys(
        (
            "task",
            "best_metric",
            "absent_labels",
            "dev",
            "dev_fraction",
            "dev_split",
            "folds",
            "test",
        ),
        "The scores would not compare, so run a sweep for each value.",
    ),
}


@dataclass(frozen=True)
class Run:
    name: str  # its folder within the sweep's, such as `epochs=2.0/seed-42`
    given: dict[str, Any]  # by the command
    defaults: Mapping[str, Any] = field(default_factory=dict)  # of the release that began the sweep

    @property
    def settings(self) -> dict[str, Any]:
        """Those that `trainer train` gets."""
        kept = {k: v for k, v in self.defaults.items() if self.given.get(k) is None}
        found = self.given | kept
        if "head_learning_rate" in kept:
            found["head_learning_rate"] = kept["head_learning_rate"] or found["learning_rate"]
        return found

    @property
    def path(self) -> str:
        return self.given["output"]

    @property
    def resolved(self) -> TrainSettings:
        return settings.build(TrainSettings, self.settings)


@dataclass(frozen=True)
class Trial:
    settings: dict[str, Any]  # the varied ones
    runs: list[Run]


@dataclass(frozen=True)
class Grid:
    output: str
    options: SweepOptions
    trials: list[Trial]

    @property
    def overwrites(self) -> bool:
        return self.runs[0].given.get("overwrite", False)

    @property
    def runs(self) -> list[Run]:
        """A seed at a time, so that a sweep that is cut short has tried every setting."""
        return [run for each in zip(*(t.runs for t in self.trials), strict=True) for run in each]


def make(given: Mapping[str, Any]) -> Grid:
    """Every setting is checked here, so that a wrong one does not come up hours later."""
    options = settings.build(SweepOptions, given)
    common = {name: value for name, value in given.items() if name in DECLARED and name != "config"}
    varied = _varied(options.vary)
    _check(common, varied)
    first, folds = common.get("seed", DECLARED["seed"].default), common.get("folds")
    seeds = options.seeds or (1 if folds else USUAL_SEEDS)
    if (runs := math.prod(map(len, varied.values())) * seeds * (folds or 1)) > MOST_RUNS:
        raise UsageError(
            f"this sweep has {runs:,} runs, and the limit is {MOST_RUNS:,}. Use fewer values, "
            "seeds or folds."
        )
    DECLARED["seed"].convert(first + seeds - 1)
    repeats = [{"seed": first + number} for number in range(seeds)]
    if folds:
        repeats = [each | {"fold": fold + 1} for each in repeats for fold in range(folds)]
    combinations = [dict(zip(varied, c, strict=True)) for c in itertools.product(*varied.values())]
    common |= _common_task([common | chosen | repeats[0] for chosen in combinations])
    trials = [_trial(common, chosen, repeats) for chosen in combinations]
    return Grid(common["output"], options, trials)


def _varied(entries: tuple[str, ...]) -> dict[str, list[Any]]:
    varied: dict[str, list[Any]] = {}
    for entry in entries:
        key, equals, words = entry.partition("=")
        name = key.strip().lstrip("-").replace("-", "_")
        if not equals:
            raise UsageError(f"--vary takes FLAG=A,B, such as epochs=2,4, not {entry!r}")
        if name not in DECLARED:
            hint = settings.suggestion(
                flag(name)[2:], (item.flag[2:] for item in DECLARED.values())
            )
            raise UsageError(f"--vary {entry}: train has no flag {flag(name)}.{hint}")
        if name in _NOT_VARIED:
            raise UsageError(f"--vary cannot vary {flag(name)}. {_NOT_VARIED[name]}")
        if name in varied:
            raise UsageError(f"--vary names {flag(name)} twice. List all its values at once.")
        varied[name] = [_value(DECLARED[name], word.strip()) for word in words.split(",")]
        if len(set(varied[name])) < len(varied[name]):
            raise UsageError(f"--vary {entry} has one value twice. Remove one of them.")
    return varied


def _value(item: settings.Setting, word: str) -> Any:
    if word == "default":
        return item.default
    truth = {"true": True, "false": False} if item.kind is bool else {}
    return item.convert(truth.get(word.lower(), word))


def _check(common: Mapping[str, Any], varied: Mapping[str, list[Any]]) -> None:
    if not common.get("output"):
        raise UsageError("--output is required: the folder for the sweep's runs and results")
    if not all(varied.get("train", [common.get("train")])):
        raise UsageError("--train is required: the training data")
    if common.get("fold"):
        raise UsageError("a sweep trains on every one of the --folds. Remove --fold.")
    if "epochs" in varied and all(varied.get("max_steps", [common.get("max_steps")])):
        raise UsageError("--max-steps replaces --epochs, so varying it has no effect. Remove one.")
    if common.get("dev"):
        return
    if "train" in varied:
        raise UsageError("each --train would hold out dev rows of its own. Add --dev FILE.")
    if common.get("dev_fraction") == 0 and not common.get("folds"):
        raise UsageError(
            "a sweep compares settings on dev, and --dev-fraction 0 leaves none. Add --dev FILE or "
            "--folds K."
        )


def _common_task(runs: list[dict[str, Any]]) -> dict[str, str]:
    """The --task, where the varied settings could otherwise make the runs infer different ones."""
    allowed = (settings.build(TrainSettings, run).possible_tasks for run in runs)
    possible = {frozenset(registry.by_rows(tasks)) for tasks in allowed}
    if len(possible) == 1:
        return {}
    if len(shared := frozenset.intersection(*possible)) != 1:
        raise UsageError("the varied settings suit different tasks. Name the --task of all runs.")
    return {"task": min(shared)}


def _trial(common: dict[str, Any], chosen: dict[str, Any], repeats: list[dict[str, int]]) -> Trial:
    folder = ",".join(f"{flag(k)[2:]}={_in_a_name(chosen[k])}" for k in sorted(chosen)) or "base"
    folder = _shortened(folder, 200)
    runs = []
    for repeat in repeats:
        name = f"{folder}/" + "-".join(f"{key}-{number}" for key, number in repeat.items())
        output = storage.join(common["output"], name)
        runs.append(Run(name, common | chosen | repeat | {"output": output}))
    return Trial(chosen, runs)


def _in_a_name(value: Any) -> str:
    """The value as a part of a folder's name. Different values give different names."""
    text = str(value[0] if value and isinstance(value, tuple) else value)
    text = "default" if value in (None, ()) else text.lower() if isinstance(value, bool) else text
    plain = re.sub(r"[^A-Za-z0-9._-]+", "-", text.rstrip("/").rpartition("/")[2])
    return _shortened(text, 40) if plain == text else f"{plain[-32:]}-{_hash(text)}"


def _shortened(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most - 9]}-{_hash(text)}"


def _hash(text: str) -> str:
    return hashlib.sha256(ascii(text).encode()).hexdigest()[:8]
