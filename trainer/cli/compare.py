"""`trainer compare`."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass

from trainer import console, launcher, settings
from trainer.cli import flags
from trainer.settings import setting
from trainer.training.settings import TrainSettings

ABOUT = """Show runs side by side: the settings in which they differ, and their scores.
Runs that differ only in their seed or fold are also averaged, and the averages compared."""
EXAMPLES = (
    "trainer compare runs/*",
    "trainer compare runs/reviews s3://bucket/runs/reviews --json",
)


@dataclass(frozen=True)
class Settings:
    json: bool = setting(False, "print JSON")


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
    from trainer.report import compare  # Storage is slow to import.

    runs, declared = compare.read_all(paths), settings.declared(TrainSettings)
    groups = compare.grouped(runs, [k for k, item in declared.items() if item.may_change_on_resume])
    if launcher.rank() > 0:
        return
    if chosen.json:
        console.result(json.dumps(compare.to_json(runs, groups), indent=2))
    else:
        console.result(compare.text(runs, groups))
    for warning in compare.warnings(runs, groups):
        console.warn(warning)
