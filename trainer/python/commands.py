"""`train`, `evaluate` and `export`. They work in child processes, and leave the caller's alone."""

from __future__ import annotations

import os
import tempfile
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, TypeAlias

from trainer import api, console, formats, launcher, storage
from trainer.data import in_memory
from trainer.errors import TrainerError, UsageError
from trainer.exporting.settings import ExportSettings
from trainer.python import keywords
from trainer.serving.settings import EvaluateSettings
from trainer.training import supervisor
from trainer.training.settings import TrainSettings

StrPath: TypeAlias = str | os.PathLike[str]
Data: TypeAlias = Any  # a path, or rows or names in memory


@dataclass(frozen=True)
class TrainResult:
    """A finished run: its folder, its `summary.json`, and its best model."""

    output: str
    summary: dict[str, Any] = field(repr=False)
    _device: str = field(repr=False)

    def __fspath__(self) -> str:
        """So it serves wherever a model's path does."""
        return self.output

    @cached_property
    def model(self) -> api.Model:
        """Loaded on first use, so that until then the caller holds no TensorFlow and no GPU."""
        if _summary(self.output)["weights_sha256"] != self.summary["weights_sha256"]:
            raise TrainerError(
                f"another run has replaced this one in {self.output}. Give each run its own output."
            )
        return api.load(self.output, device=self._device)


@keywords.shown(TrainSettings)
def train(*, ranks: int = 1, **settings: Any) -> TrainResult:
    """Train a model, or resume the run in `output`, as `trainer train` does.

    The keywords are that command's flags, with underscores. `train`, `dev` and `test` take a path,
    a list of records, a DataFrame or a Hugging Face dataset. `ranks` is the number of processes
    that train together on this machine, one for each GPU.

    On KeyboardInterrupt the run saves a checkpoint first, and the same call then resumes it.
    """
    output, given = _run("train", TrainSettings, settings, ranks)
    output = output if storage.is_remote(output) else str(storage.fetch(output).absolute())
    return TrainResult(output, _summary(output), given.get("device", "auto"))


@keywords.shown(EvaluateSettings, "json")
def evaluate(model: StrPath, data: Data, *, ranks: int = 1, **settings: Any) -> dict[str, Any]:
    """The scores of a model on labelled rows, as `trainer evaluate --json` prints them.

    `model` may be the result of `train`. `data`, `ranks` and the keywords are as for that function.
    """
    return _run("evaluate", EvaluateSettings, {"model": model, "data": data, **settings}, ranks)[0]


@keywords.shown(ExportSettings)
def export(model: StrPath, output: StrPath, **settings: Any) -> None:
    """Write a model in a `format` that runs without the trainer, as `trainer export` does.

    `model` may be the result of `train`. The keywords are that command's flags, with underscores.
    """
    _run("export", ExportSettings, {"model": model, "output": output, **settings}, 1)


def _run(
    command: str, cls: type, settings: dict[str, Any], ranks: int
) -> tuple[Any, dict[str, Any]]:
    """The command's result, and the settings that it was given."""
    if type(keywords.plain(ranks)) is not int or ranks < 1:
        raise UsageError(f"ranks takes a whole number of at least 1, not {ranks!r}")
    values = {name: value for name, value in settings.items() if value is not None}
    data = {name: value for name, value in values.items() if in_memory.holds_data(name, value)}
    given = keywords.checked(command, cls, values | {name: f"<{name}>" for name in data})
    if (launcher.launched_size() or 1) > 1 and command == "train":
        console.warn(
            "trainer.train does not join the job that launched this program, so each process "
            "trains alone. To train together, start one process and pass ranks=N."
        )
    with tempfile.TemporaryDirectory(prefix="trainer-") as folder:
        for name, value in data.items():
            in_memory.write(name, value, Path(folder, name))
        aliases = {given[name]: Path(folder, name) for name in data}
        return supervisor.run(command, given, int(ranks), aliases), given


def _summary(output: str) -> dict[str, Any]:
    path = storage.join(output, "summary.json")
    return formats.decode("run folder", storage.read_bytes(path), path)
