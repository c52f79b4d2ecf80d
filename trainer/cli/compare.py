"""`trainer compare`."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass

from trainer import console, launcher, settings
from trainer.cli import flags
from trainer.settings import setting

ABOUT = "Show runs side by side: the settings in which they differ, and their scores."
EXAMPLES = (
    "trainer compare runs/*",
    "trainer compare runs/reviews s3://bucket/runs/reviews --json",
)


@dataclass(frozen=True)
class Settings:
    json: bool = setting(False, "print JSON")


def resolve(argv: Sequence[str]) -> tuple[Settings, list[str]]:
    parser = flags.Parser("compare", Settings, ABOUT, EXAMPLES)
    parser.add_operand("runs", "RUN", "a run folder, local or s3://", nargs="+")
    given = parser.given(argv)
    return settings.build(Settings, given), given["runs"]


def run(argv: Sequence[str]) -> None:
    chosen, paths = resolve(argv)
    from trainer.report import compare  # Storage is slow to import.

    runs = [compare.read(path) for path in paths]
    if launcher.rank() > 0:
        return
    if chosen.json:
        console.result(json.dumps(compare.to_json(runs), indent=2))
    else:
        console.result(compare.text(runs))
    for warning in compare.warnings(runs):
        console.warn(warning)
