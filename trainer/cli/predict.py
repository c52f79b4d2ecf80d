"""`trainer predict`."""

from __future__ import annotations

from collections.abc import Sequence

from trainer.cli import flags
from trainer.distributed.start import start
from trainer.serving.settings import PredictSettings

ABOUT = "Write one JSON line for each input row, in input order."
EXAMPLES = ("trainer predict --model runs/reviews --data new.csv --output predictions.jsonl",)


def resolve(argv: Sequence[str]) -> PredictSettings:
    return flags.parse("predict", PredictSettings, argv, ABOUT, EXAMPLES)


def run(argv: Sequence[str]) -> None:
    settings = resolve(argv)
    from trainer.cli import preflight

    preflight.inference(settings, settings.task_options)
    ranks, chosen = start(settings.machine)
    from trainer.serving.predict import predict

    predict(settings, ranks, chosen)
