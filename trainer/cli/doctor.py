"""`trainer doctor`."""

from __future__ import annotations

import json
import sys
from collections.abc import Sequence
from dataclasses import dataclass

from trainer import console
from trainer.cli import flags
from trainer.settings import setting

ABOUT = "Check that this machine can train, or under horovodrun that every rank can."
EXAMPLES = (
    "trainer doctor --device gpu --output s3://bucket/run1",
    "horovodrun -np 4 python -m trainer doctor",
)


@dataclass(frozen=True)
class Settings:
    device: str = setting(
        "auto", "auto is the GPU wherever there is an NVIDIA card", choices=("auto", "cpu", "gpu")
    )
    output: str | None = setting(
        None, "the run folder to check for write access (default: runs)", metavar="DIR"
    )
    timeout: float = setting(
        180.0,
        "how long the trial training step or the allreduce may take before it counts as hung",
        metavar="SECONDS",
        above=0,
    )
    json: bool = setting(False, "print the findings as JSON")


def resolve(argv: Sequence[str]) -> Settings:
    return flags.parse("doctor", Settings, argv, ABOUT, EXAMPLES)


def run(argv: Sequence[str]) -> int:
    chosen = resolve(argv)
    from trainer.doctor import full

    console.say(f"Checking, with a training step of at most {console.duration(chosen.timeout)}.")
    ranks, report = full.examine(chosen.device, chosen.output, chosen.timeout)
    text = json.dumps(report.document(), ensure_ascii=False) if chosen.json else report.text()
    # The others wait for this, because the first rank to exit with 1 gets all killed.
    ranks.on_first(lambda: console.result(text, sys.stdout))
    return 0 if report.ok else 1
