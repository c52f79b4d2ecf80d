"""What a run folder tells of a run that has begun, before the job is prepared. No TensorFlow."""

from __future__ import annotations

import shlex
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from trainer import formats, storage
from trainer.errors import TrainerError, UsageError
from trainer.settings import declared
from trainer.tasks import registry
from trainer.training.settings import TrainSettings

_DECLARED = declared(TrainSettings)


def left_open_in(config: dict[str, Any]) -> set[str]:
    """The settings that a run's command left to the trainer."""
    values = {name: config["settings"].get(name) for name in _DECLARED}
    unset = {name for name, value in values.items() if value is None}
    if "automatic" in config:
        return unset | set(config["automatic"])
    # Release 0.1 did not list them. They have the values that it chose.
    spec = registry.installed().get(values["task"])
    usual: dict[str, list[Any]] = {k: [item.earlier_default] for k, item in _DECLARED.items()}
    usual |= {
        "precision": [values["precision"]],  # Any may have been that of --precision auto.
        "head": ["cls", "crf"],
        "max_length": [128, 384],
        "window_overlap": [32, 128],
        "eval_every": [config.get("steps_per_epoch", values["eval_every"])],
        "best_metric": list(spec.metrics[:1]) if spec else [],
    }
    return unset | {name for name, value in values.items() if value in usual[name]}


def begun_with(model: str, output: str | None) -> dict[str, Any]:
    """The config of the run in `output`, if it has this `--model`. Otherwise empty."""
    if not (output and storage.exists(path := storage.join(output, "config.json"))):
        return {}
    data = storage.read_bytes(path)
    with suppress(
        UsageError, KeyError, TypeError
    ):  # Opening the run folder will say what is wrong.
        stored = formats.json_object(data, path)
        return stored if stored["settings"]["model"] == model else {}
    return {}


@contextmanager
def offering_weights(output: str | None) -> Iterator[None]:
    """Add to an error in the data that an unfinished version-1 run in `output` is not lost."""
    try:
        yield
    except UsageError as error:
        if isinstance(error, storage.NotFound) or not (output and _is_unfinished(output)):
            raise
        raise type(error)(
            f"{error}\nAn earlier release, which read files less strictly, began the run in "
            f"{output}. If the fix changes its data or flags, go on from its weights with "
            f"--model {shlex.quote(output)} and another --output."
        ) from None


def _is_unfinished(output: str) -> bool:
    """Whether the folder holds a version-1 run that has a model, but no summary."""
    with suppress(TrainerError):
        names = storage.list_files(output)
        if "model/model.safetensors" in names and "summary.json" not in names:
            path = storage.join(output, "config.json")
            return "rows" not in formats.json_object(storage.read_bytes(path), path)
    return False
