"""`trainer.train`. The work is done in child processes, so the caller's stays as it was."""

from __future__ import annotations

import os
import tempfile
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from trainer import api, console, formats, launcher, storage
from trainer.cli import flags, job_file
from trainer.data import in_memory
from trainer.errors import TrainerError, UsageError
from trainer.settings import flag
from trainer.training import supervisor
from trainer.training.settings import TrainSettings


@dataclass(frozen=True)
class TrainResult:
    """A finished run: its folder, its `summary.json`, and its best model."""

    output: str
    summary: dict[str, Any] = field(repr=False)
    _device: str = field(repr=False)

    @cached_property
    def model(self) -> api.Model:
        """Loaded on first use, so that until then the caller holds no TensorFlow and no GPU."""
        if _summary(self.output)["weights_sha256"] != self.summary["weights_sha256"]:
            raise TrainerError(
                f"another run has replaced this one in {self.output}. Give each run its own output."
            )
        return api.load(self.output, device=self._device)


def train(*, ranks: int = 1, **settings: Any) -> TrainResult:
    """Train a model, or resume the run in `output`, as `trainer train` does.

    The keywords are that command's flags, with underscores. `train`, `dev` and `test` take a path,
    a list of records, a DataFrame or a Hugging Face dataset. `ranks` is the number of processes
    that train together on this machine, one for each GPU.

    On KeyboardInterrupt the run saves a checkpoint first, and the same call then resumes it.
    """
    if type(_plain(ranks)) is not int or ranks < 1:
        raise UsageError(f"ranks takes a whole number of at least 1, not {ranks!r}")
    values = {name: value for name, value in settings.items() if value is not None}
    data = {name: value for name, value in values.items() if in_memory.holds_data(name, value)}
    given = _checked(values | {name: f"<{name}>" for name in data})
    if (launcher.launched_size() or 1) > 1:
        console.warn(
            "trainer.train does not join the job that launched this program, so each process "
            "trains alone. To train together, start one process and pass ranks=N."
        )
    with tempfile.TemporaryDirectory(prefix="trainer-") as folder:
        for name, value in data.items():
            in_memory.write(name, value, Path(folder, name))
        aliases = {given[name]: Path(folder, name) for name in data}
        output = supervisor.train(given, int(ranks), aliases)
    output = output if storage.is_remote(output) else str(storage.fetch(output).absolute())
    return TrainResult(output, _summary(output), given.get("device", "auto"))


def _checked(values: dict[str, Any]) -> dict[str, Any]:
    """The settings as the command line would give them, over those of a job file."""
    parser = flags.Parser("train", TrainSettings, "")
    for name in values:
        if name not in parser.declared:
            parser.given([f"{flag(name)}="])  # It refuses this, and names the flag that is meant.
            raise UsageError(f"train has no keyword {name!r}. Write flags with underscores.")
    given = {name: parser.declared[name].convert(_plain(value)) for name, value in values.items()}
    if "config" not in given:
        return given
    return job_file.merge(job_file.read(given["config"], parser.declared), given)


def _plain(value: Any) -> Any:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _summary(output: str) -> dict[str, Any]:
    path = storage.join(output, "summary.json")
    return formats.decode("run folder", storage.read_bytes(path), path)
