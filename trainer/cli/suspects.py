"""`trainer suspects`."""

from __future__ import annotations

from collections.abc import Sequence

from trainer.cli import flags
from trainer.distributed.start import start
from trainer.serving.settings import EvaluateOptions, SuspectsSettings

ABOUT = "Rank labelled rows by how likely their label is wrong, and suggest another."
EXAMPLES = ("trainer suspects --model runs/reviews --data train.csv --output suspects.xlsx",)


def resolve(argv: Sequence[str]) -> SuspectsSettings:
    return flags.parse("suspects", SuspectsSettings, argv, ABOUT, EXAMPLES)


def run(argv: Sequence[str]) -> None:
    settings = resolve(argv)
    from trainer.cli import preflight

    preflight.inference(settings, EvaluateOptions(), labelled=True)
    ranks, chosen = start(settings.machine)
    from trainer.serving.suspects import suspects

    suspects(settings, ranks, chosen)
