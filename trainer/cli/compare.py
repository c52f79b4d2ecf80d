"""`trainer compare`."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from trainer import console, launcher, settings
from trainer.cli import flags
from trainer.data.settings import ReadSettings
from trainer.errors import UsageError
from trainer.settings import setting
from trainer.training.settings import TrainSettings

if TYPE_CHECKING:
    from trainer.report.outcomes import Outcomes
    from trainer.report.runs import Run

ABOUT = """Show runs side by side: the settings in which they differ, and their scores.
Runs that differ only in their seed or fold are also averaged, and the averages compared.
Of two classifiers, also list the labels and rows that the second gets wrong and the first right."""
EXAMPLES = (
    "trainer compare runs/*",
    "trainer compare runs/old runs/new --data test.csv",
    "trainer compare runs/reviews s3://bucket/runs/reviews --json",
)


@dataclass(frozen=True)
class Settings:
    json: bool = setting(False, "print JSON")
    data: str | None = setting(
        None,
        "labelled rows on which to run two classifiers (default: their own dev and test rows)",
        metavar="FILE",
        path=True,
    )
    read: ReadSettings = field(default_factory=ReadSettings)


def resolve(argv: Sequence[str]) -> tuple[Settings, list[str]]:
    return flags.parse_with_operand(
        "compare",
        Settings,
        argv,
        ABOUT,
        EXAMPLES,
        metavar="RUN",
        help="a run's or a sweep's folder, local or s3://",
        nargs="+",
    )


def run(argv: Sequence[str]) -> None:
    chosen, paths = resolve(argv)
    from trainer.report import compare, outcomes  # Storage is slow to import.

    runs, declared = compare.read_all(paths), settings.declared(TrainSettings)
    groups = compare.grouped(runs, [k for k, item in declared.items() if item.may_change_on_resume])
    changes = _changes(chosen, runs)
    if launcher.rank() > 0:
        return
    if chosen.json:
        console.result(json.dumps(compare.to_json(runs, groups) | {"changes": changes}, indent=2))
    else:
        more = f"\n\n{outcomes.text(changes, *compare.short_names(runs))}" if changes else ""
        console.result(compare.text(runs, groups) + more)
    for warning in compare.warnings(runs, groups):
        console.warn(warning)


def _changes(chosen: Settings, runs: Sequence[Run]) -> dict[str, Any] | None:
    """What the second of two classifiers breaks and fixes."""
    from trainer.report import outcomes

    if len(runs) != 2:
        if chosen.data:
            raise UsageError(f"--data compares two runs, not {len(runs)}: the old, then the new.")
        return None
    if chosen.data:
        return outcomes.changes(*_outcomes_on(chosen.data, chosen.read, runs))
    old, new = (outcomes.read(run.path) for run in runs)
    if old and new and old.keys() & new.keys():
        return outcomes.changes(old, new)
    if (old or new) and launcher.rank() == 0:
        console.say("These runs record no rows in common. To compare them row by row, add --data.")
    return None


def _outcomes_on(data: str, read: ReadSettings, runs: Sequence[Run]) -> list[Outcomes]:
    from trainer.distributed.start import start
    from trainer.serving.settings import InferenceSettings

    each = [InferenceSettings(model=run.path, data=data, read=read) for run in runs]
    ranks, device = start(each[0].machine)
    from trainer.serving.evaluate import outcomes_of

    return [outcomes_of(one, ranks, device) for one in each]
