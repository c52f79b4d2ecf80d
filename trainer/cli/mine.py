"""`trainer mine`."""

from __future__ import annotations

from collections.abc import Sequence

from trainer.cli import flags
from trainer.distributed.start import start
from trainer.serving.mine_settings import MineSettings

ABOUT = "Add hard negatives to pairs of a query and a passage, for retrieval or rerank."
EXAMPLES = (
    "trainer mine --model runs/search --data pairs.jsonl --negatives 5 --output mined.jsonl",
    "trainer mine --model runs/search --data pairs.csv --corpus docs.jsonl --output mined.jsonl",
)


def resolve(argv: Sequence[str]) -> MineSettings:
    return flags.parse("mine", MineSettings, argv, ABOUT, EXAMPLES)


def run(argv: Sequence[str]) -> None:
    settings = resolve(argv)
    ranks, chosen = start(settings.machine)
    from trainer.serving.mine import mine

    mine(settings, ranks, chosen)
