"""`trainer evaluate`."""

from __future__ import annotations

from collections.abc import Sequence

from trainer import console
from trainer.cli import flags
from trainer.distributed.start import start
from trainer.report import scores as shown
from trainer.serving.settings import EvaluateSettings

ABOUT = "Score a trained model on labelled rows."
EXAMPLES = (
    "trainer evaluate --model runs/reviews --data test.csv",
    "horovodrun -np 4 python -m trainer evaluate --model runs/reviews --data test.csv --json",
)


def resolve(argv: Sequence[str]) -> EvaluateSettings:
    return flags.parse("evaluate", EvaluateSettings, argv, ABOUT, EXAMPLES)


def run(argv: Sequence[str]) -> None:
    settings = resolve(argv)
    from trainer.cli import preflight

    preflight.inference(settings, settings.task_options, labelled=True)
    ranks, chosen = start(settings.machine)
    from trainer.serving.evaluate import evaluate

    scores = evaluate(settings, ranks, chosen)
    if ranks.rank > 0:
        return
    if settings.json:
        console.json_result(scores)
        for note in shown.notes({"data": scores}):
            console.say(note)
    else:
        console.result(shown.text({"data": scores}))
