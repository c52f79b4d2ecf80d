"""`trainer evaluate`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from trainer import console
from trainer.cli import flags
from trainer.distributed.start import start
from trainer.report import scores as shown
from trainer.serving.settings import EvaluateSettings
from trainer.settings import build

ABOUT = "Score a trained model on labelled rows."
EXAMPLES = (
    "trainer evaluate --model runs/reviews --data test.csv",
    "horovodrun -np 4 python -m trainer evaluate --model runs/reviews --data test.csv --json",
)


def resolve(argv: Sequence[str]) -> EvaluateSettings:
    return flags.parse("evaluate", EvaluateSettings, argv, ABOUT, EXAMPLES)


def run(argv: Sequence[str]) -> None:
    settings = resolve(argv)
    if (scores := _scores(settings)) is not None:
        if settings.json:
            console.json_result(scores)
        else:
            console.result(shown.text({"data": scores}))


def execute(given: dict[str, Any]) -> dict[str, Any] | None:
    return _scores(build(EvaluateSettings, given | {"json": True}))


def _scores(settings: EvaluateSettings) -> dict[str, Any] | None:
    """Only on rank 0. What the text of the scores would note is said beside their JSON."""
    from trainer.cli import preflight

    preflight.inference(settings, settings.task_options, labelled=True)
    ranks, chosen = start(settings.machine)
    from trainer.serving.evaluate import evaluate

    scores = evaluate(settings, ranks, chosen)
    if ranks.rank > 0:
        return None
    for note in shown.notes({"data": scores}) if settings.json else ():
        console.say(note)
    return scores
