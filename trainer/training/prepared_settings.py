"""The settings that a prepared folder keeps, and that a run on it takes over. No TensorFlow."""

from __future__ import annotations

from typing import Any

from trainer.data import prepared
from trainer.settings import build, declared, flag, flatten
from trainer.training.settings import TrainSettings

_DECLARED = declared(TrainSettings)


def recorded(settings: TrainSettings) -> dict[str, Any]:
    """Those that shape the rows and are not at their defaults. The folder stands for the files."""
    values, options = flatten(settings), settings.spec.option_names
    names = [
        "task",
        "seed",
        "lowercase",
        *flatten(settings.data),
        *flatten(settings.read),
        *options,
    ]
    files = tuple(f"{name}_" for name in options if _DECLARED[name].path)  # as in --corpus-column
    return {
        name: values[name]
        for name in names
        if not (_DECLARED[name].path or name.startswith(files))
        if values[name] not in ([], _DECLARED[name].default)
    }


def adopted(given: dict[str, Any]) -> dict[str, Any]:
    """A command's flat settings, over those of its `--train` folder if that is a prepared one."""
    if path := given.get("train"):
        prepared.check_finished(path)
    if not (folder := prepared.Folder.at(path)):
        return given
    kept = folder.content["settings"]
    if given.get("task") not in (None, kept["task"]):
        raise folder.refusal(f"for --task {kept['task']}. Remove --task {given['task']}")
    merged = kept | {name: value for name, value in given.items() if value is not None}
    both = [build(TrainSettings, values) for values in (kept | {"train": path}, merged)]
    then, now = map(flatten, both)
    spec = both[0].spec

    def schema(values: dict[str, Any]) -> str:
        """As in the token cache, this has all that changes how a file is read."""
        return repr(spec.schema_class().for_training(build(spec.options, values)))

    options = [
        name for name in spec.option_names if schema(then | {name: now[name]}) != schema(then)
    ]
    names = [*flatten(both[0].read), *options]
    if changed := [flag(name) for name in names if then[name] != now[name]]:
        raise folder.refusal(f"with another {', '.join(changed)}. Remove that")
    return merged
