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


def run(argv: Sequence[str]) -> None:
    parser = flags.Parser("compare", Settings, ABOUT, EXAMPLES)
    parser.usage = "%(prog)s RUN [RUN ...] [flags]"
    parser.add_argument("runs", metavar="RUN", nargs="+", help="a run folder, local or s3://")
    given = parser.given(argv)
    chosen = settings.build(Settings, given)

    from trainer.report import compare  # Storage is slow to import.

    runs = [compare.read(path) for path in given["runs"]]
    if launcher.rank() > 0:
        return
    if chosen.json:
        console.result(json.dumps(compare.to_json(runs), indent=2))
    else:
        console.result(compare.text(runs))
    for warning in compare.warnings(runs):
        console.warn(warning)
