"""`trainer prepare`."""

from __future__ import annotations

import os
import shlex
from collections.abc import Sequence
from dataclasses import dataclass

from trainer import console, settings
from trainer.cli import audit, flags
from trainer.errors import FlagError
from trainer.settings import setting
from trainer.training.settings import TrainSettings

ABOUT = """Read, audit and tokenise data once, on any number of CPU ranks. `--train DIR` then takes
the result, with its dev and test, and reads only what each step needs. A stopped job goes on.
The other flags of `trainer train` are accepted too, so one job file serves both."""
EXAMPLES = (
    "trainer prepare --train train.csv --test test.csv --output prepared",
    "horovodrun -np 16 python -m trainer prepare --train s3://bucket/texts --task mlm \\\n"
    "      --dev-fraction 0.001 --output s3://bucket/prepared",
)


@dataclass(frozen=True)
class Settings(audit.Reading):
    output: str | None = setting(
        None, "the folder to write, on a disk that all ranks share or in S3", metavar="DIR"
    )
    overwrite: bool = setting(False, "discard what `prepare` wrote to --output, and start afresh")


def resolve(argv: Sequence[str]) -> TrainSettings:
    shown = Settings if {"-h", "--help"} & set(argv) else TrainSettings
    given = flags.Parser("prepare", shown, ABOUT, EXAMPLES).given(argv)
    for name, meaning in {"train": "the rows to prepare", "output": "the folder to write"}.items():
        if not given.get(name):
            raise FlagError(f"--{name} is required: {meaning}")
    return settings.build(TrainSettings, given)


def run(argv: Sequence[str]) -> None:
    chosen = resolve(argv)
    from trainer.cli import preflight
    from trainer.distributed.rendezvous import join
    from trainer.training import sharding

    preflight.training(chosen)
    os.environ["CUDA_VISIBLE_DEVICES"] = "-1"
    found = sharding.prepare(chosen, ranks := join(chosen.machine.stall_timeout))
    if ranks.rank == 0:
        audit.show(found)
    output, model = str(chosen.run.output), chosen.model.model
    command = shlex.join(["trainer", "train", "--train", output, "--model", model])
    console.say(f"Prepared {output}. Next:\n  {command}")
