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
    spec, names = both[0].spec, [*flatten(both[0].read)]
    # As in the token cache, a schema's `repr` has all that changes how a file is read.
    for name in spec.option_names:
        options = (build(spec.options, then | {name: x[name]}) for x in (then, now))
        names += [name] * (len({repr(spec.schema_class().for_training(x)) for x in options}) > 1)
    if changed := [flag(name) for name in names if then[name] != now[name]]:
        raise folder.refusal(f"with another {', '.join(changed)}. Remove that")
    return merged
