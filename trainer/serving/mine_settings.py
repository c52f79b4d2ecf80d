"""The settings of `mine`."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from trainer.serving.settings import InferenceSettings
from trainer.settings import REQUIRED, setting
from trainer.tasks import registry

MineOptions: Any = registry.options_for("mine")


@dataclass(frozen=True, kw_only=True)
class MineSettings(InferenceSettings):
    model: str = setting(
        REQUIRED,
        "the embedding model that searches: a run folder, or a model's folder or hub name",
        metavar="NAME_OR_DIR",
        path=True,
    )
    data: str = setting(
        REQUIRED, "pairs of a query and a passage that answers it", metavar="FILE", path=True
    )
    negatives: int = setting(5, "how many negatives to add to each pair", at_least=1)
    output: str = setting(
        REQUIRED,
        "the file to write: a table if it ends in .csv, .tsv, .xlsx or .parquet, else JSON Lines",
        metavar="FILE",
    )
    overwrite: bool = setting(False, "replace --output if it exists")
    task_options: MineOptions = field(default_factory=MineOptions)
