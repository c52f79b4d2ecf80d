"""The settings of `evaluate`, `predict` and `embed`."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from trainer.data.settings import ReadSettings
from trainer.errors import UsageError
from trainer.machine.settings import MachineSettings
from trainer.settings import REQUIRED, setting
from trainer.tasks import registry

EvaluateOptions: Any = registry.options_for("evaluate")
PredictOptions: Any = registry.options_for("predict")


@dataclass(frozen=True, kw_only=True)
class InferenceSettings:
    model: str = setting(
        REQUIRED,
        "a run folder, or a fine-tuned model's folder or hub name",
        metavar="NAME_OR_DIR",
        path=True,
    )
    data: str = setting(REQUIRED, "the input data", metavar="FILE", path=True)
    batch_size: int | None = setting(
        None,
        "the most rows in a batch, over all ranks (default: as many as --token-cap allows)",
        at_least=1,
    )
    max_length: int | None = setting(
        None, "the maximum sequence length in tokens (default: the model's own)", at_least=3
    )
    read: ReadSettings = field(default_factory=ReadSettings)
    machine: MachineSettings = field(default_factory=MachineSettings)

    def __post_init__(self) -> None:
        if self.machine.precision == "int8" and self.machine.xla:
            raise UsageError("--precision int8 runs in ONNX Runtime, so it cannot take --xla.")


@dataclass(frozen=True, kw_only=True)
class EvaluateSettings(InferenceSettings):
    task_options: EvaluateOptions = field(default_factory=EvaluateOptions)
    labels: str | None = setting(
        None,
        "what the data's label numbers stand for: one name a line, the first for 0",
        metavar="FILE",
        path=True,
    )
    json: bool = setting(False, "print the scores as JSON on standard output")


@dataclass(frozen=True, kw_only=True)
class WritingSettings(InferenceSettings):
    output: str = setting(REQUIRED, "the file to write", metavar="FILE")
    overwrite: bool = setting(False, "replace --output if it exists")


@dataclass(frozen=True, kw_only=True)
class PredictSettings(WritingSettings):
    task_options: PredictOptions = field(default_factory=PredictOptions)
    output: str = setting(
        REQUIRED,
        "the file to write: a table if it ends in .csv, .tsv, .xlsx or .parquet, else JSON Lines",
        metavar="FILE",
    )
    keep_columns: bool = setting(False, "copy every column of the input to the output")


@dataclass(frozen=True, kw_only=True)
class EmbedSettings(WritingSettings):
    model: str = setting(
        REQUIRED,
        "a run folder, or any model's folder or hub name",
        metavar="NAME_OR_DIR",
        path=True,
    )
    output: str = setting(REQUIRED, "the NumPy file to write", metavar="FILE.npy")
    pooling: str | None = setting(
        None,
        "how to pool token vectors into an embedding (default: as an embedding model was trained, "
        "or mean)",
        choices=("mean", "cls", "max"),
    )
    prompt: str | None = setting(
        None, "which of an embedding model's prompts precedes each text", metavar="NAME"
    )
    layer: int | None = setting(
        None, "the layer whose output is pooled, from 1 (default: the last)", at_least=1
    )
    lowercase: bool | None = setting(
        None, "lower-case the text (default: as the model was trained)"
    )
