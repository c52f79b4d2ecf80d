"""The settings of `trainer sweep`."""

from __future__ import annotations

from dataclasses import dataclass, field

from trainer.settings import setting
from trainer.training.settings import TrainSettings

USUAL_SEEDS, USUAL_PARALLEL = 3, 4


@dataclass(frozen=True)
class SweepOptions:
    TITLE = "Sweep"

    vary: tuple[str, ...] = setting(
        (),
        "a flag of train and the values to try; repeat it to try every combination",
        metavar="FLAG=A,B",
    )
    seeds: int | None = setting(
        None,
        f"train each setting with N seeds, counting up from --seed (default: {USUAL_SEEDS}, or 1 "
        "with --folds)",
        at_least=1,
    )
    ranks: int = setting(1, "the processes that train each run on this machine", at_least=1)
    parallel: int | None = setting(
        None,
        f"under `trainer submit`, the most jobs at a time (default: {USUAL_PARALLEL})",
        at_least=1,
    )
    json: bool = setting(False, "print sweep.json in place of the table")


@dataclass(frozen=True)
class SweepSettings:
    options: SweepOptions = field(default_factory=SweepOptions)
    training: TrainSettings = field(default_factory=TrainSettings)
