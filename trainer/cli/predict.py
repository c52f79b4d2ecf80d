"""`trainer predict`."""

from __future__ import annotations

from collections.abc import Sequence

from trainer.cli import flags
from trainer.distributed.start import start
from trainer.serving.settings import PredictSettings
from trainer.training import heartbeat

ABOUT = "Write a prediction for each input row, in input order, as JSON Lines or as a table."
EXAMPLES = (
    "trainer predict --model runs/reviews --data new.csv --output predictions.jsonl",
    "trainer predict --model runs/reviews --data new.csv --output labelled.xlsx --keep-columns",
    "trainer predict --model runs/reviews --data s3://bucket/new/ --output s3://bucket/out/ \\\n"
    "      --format parquet --top-k 3",
)


def resolve(argv: Sequence[str]) -> PredictSettings:
    return flags.parse("predict", PredictSettings, argv, ABOUT, EXAMPLES)


def run(argv: Sequence[str]) -> None:
    settings = resolve(argv)
    from trainer.cli import preflight
    from trainer.serving import output

    output.format_for(settings.output, settings.format)
    preflight.inference(settings, settings.task_options)
    ranks, chosen = start(settings.machine)
    from trainer.serving.predict import predict

    predict(settings, ranks, chosen, heartbeat.stepped)
