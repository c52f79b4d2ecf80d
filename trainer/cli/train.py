"""`trainer train`, which is also what runs when no command is given."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from trainer import demo, settings
from trainer.cli import flags, main
from trainer.distributed.start import start
from trainer.training.settings import TrainSettings

ABOUT = "Fine-tune BERT, or resume the run in --output. Without --train: the built-in demo."
EXAMPLES = (
    "horovodrun -np 4 python -m trainer",
    "trainer train --train reviews.csv --output runs/reviews",
    "horovodrun -np 2 python -m trainer --config job.yaml --output s3://bucket/run",
)


def resolve(argv: Sequence[str]) -> TrainSettings:
    """The checked settings. `data.train` is None for the demo."""
    return _build(_given(argv))


def _given(argv: Sequence[str]) -> dict[str, Any]:
    parser = flags.Parser("train", TrainSettings, ABOUT, EXAMPLES)
    parser.epilog = f"{parser.epilog}\n\n{main.overview()}"  # Last, so that it stays on screen.
    return parser.given(argv)


def _build(given: dict[str, Any]) -> TrainSettings:
    return settings.build(TrainSettings, given if given.get("train") else demo.settings(given))


def run(argv: Sequence[str]) -> None:
    execute(_given(argv))


def execute(given: dict[str, Any]) -> str:
    """Train with the settings that were given, and return the path of the run folder."""
    from trainer.cli import preflight
    from trainer.training.prepared_settings import adopted

    chosen = _build(adopted(given))
    preflight.training(chosen)
    ranks, where = start(chosen.machine, training=True, demo=chosen.data.train is None)
    from trainer.training.run import train

    return train(chosen, ranks, where)
