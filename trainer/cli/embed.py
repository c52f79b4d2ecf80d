"""`trainer embed`."""

from __future__ import annotations

from collections.abc import Sequence

from trainer.cli import flags
from trainer.distributed.start import start
from trainer.serving.settings import EmbedSettings
from trainer.training import heartbeat

ABOUT = "Write one float32 vector for each input row, in input order."
EXAMPLES = (
    "trainer embed --model google-bert/bert-base-uncased --data texts.txt --output vectors.npy",
    "trainer embed --model runs/reviews --data new.csv --pooling cls --output vectors.npy",
    "trainer embed --model runs/search --data passages.jsonl --prompt passage --output vectors/",
)


def resolve(argv: Sequence[str]) -> EmbedSettings:
    return flags.parse("embed", EmbedSettings, argv, ABOUT, EXAMPLES)


def run(argv: Sequence[str]) -> None:
    settings = resolve(argv)
    from trainer.cli import preflight

    preflight.inference(settings)
    ranks, chosen = start(settings.machine)
    from trainer.serving.embed import embed

    embed(settings, ranks, chosen, heartbeat.stepped)
