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
_FORMATS = ("jsonl", "parquet")
_FOLDER = "With a final slash, a folder of part files, which an interrupted job goes on with"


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
        "the most rows in a batch, on each rank (default: as many as --token-cap allows)",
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
class SuspectsSettings(InferenceSettings):
    output: str = setting(
        REQUIRED,
        "the file to write: a table if it ends in .csv, .tsv, .xlsx or .parquet, else JSON Lines",
        metavar="FILE",
    )
    overwrite: bool = setting(False, "replace --output if it exists")


@dataclass(frozen=True, kw_only=True)
class WritingSettings(InferenceSettings):
    output: str = setting(REQUIRED, "the file to write", metavar="FILE")
    format: str | None = setting(
        None,
        "the format of the output (default: by a file's extension; in a folder, jsonl for "
        "predictions and parquet for vectors)",
        choices=_FORMATS,
    )
    keep_columns: bool = setting(False, "copy every column of the input to the output")
    overwrite: bool = setting(False, "replace --output if it exists")

    @property
    def in_parts(self) -> bool:
        return self.output.endswith("/")


@dataclass(frozen=True, kw_only=True)
class PredictSettings(WritingSettings):
    task_options: PredictOptions = field(default_factory=PredictOptions)
    output: str = setting(
        REQUIRED,
        "the file to write: a table if it ends in .csv, .tsv, .xlsx or .parquet, else JSON Lines. "
        + _FOLDER,
        metavar="FILE|DIR/",
    )
    top_k: int | None = setting(
        None, "keep only the N highest scores of each row (default: all)", at_least=1
    )


@dataclass(frozen=True, kw_only=True)
class EmbedSettings(WritingSettings):
    model: str = setting(
        REQUIRED,
        "a run folder, or any model's folder or hub name",
        metavar="NAME_OR_DIR",
        path=True,
    )
    output: str = setting(
        REQUIRED,
        f"the file to write: with ids if it ends in .parquet or .jsonl, else NumPy's. {_FOLDER}",
        metavar="FILE|DIR/",
    )
    pooling: str | None = setting(
        None,
        "how to pool token vectors into an embedding (default: as an embedding model was trained, "
        "or mean)",
        choices=("mean", "cls", "max"),
    )
    prompt: str | None = setting(
        None,
        "what precedes each text: the name of one of the model's prompts, or a text like 'query: '",
        metavar="NAME_OR_TEXT",
    )
    layer: int | None = setting(
        None, "the layer whose output is pooled, from 1 (default: the last)", at_least=1
    )
    lowercase: bool | None = setting(
        None, "lower-case the text (default: as the model was trained)"
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.keep_columns and not self.table:
            raise UsageError(
                "a NumPy file holds only vectors. For --keep-columns, give --output the extension "
                ".parquet or .jsonl, or a final slash."
            )

    @property
    def table(self) -> str | None:
        """The format of the output, unless that is NumPy's."""
        named = (name for name in _FORMATS if self.output.lower().endswith(f".{name}"))
        return self.format or ("parquet" if self.in_parts else next(named, None))
