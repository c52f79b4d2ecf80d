"""Finds the installed tasks, and gathers their options into the flags of a command."""

from __future__ import annotations

import dataclasses
import functools
import pkgutil
import typing
from collections.abc import Sequence
from importlib import metadata
from typing import Any

from trainer import console
from trainer.errors import UsageError
from trainer.settings import declared, flag
from trainer.tasks.spec import TaskSpec

GROUP = "trainer.tasks"
# setup.py registers these too. They are listed here for a checkout whose metadata is stale.
BUILT_IN = {
    name: f"trainer.tasks.{name}:SPEC"
    for name in ("multilabel", "classify", "regress", "tag", "mlm", "qa", "retrieval", "rerank")
}


@functools.cache
def installed() -> dict[str, TaskSpec]:
    """Every task by name. A package whose task cannot be loaded gets a warning and is left out."""
    found = {name: pkgutil.resolve_name(target) for name, target in BUILT_IN.items()}
    for entry in sorted(metadata.entry_points(group=GROUP), key=lambda entry: entry.name):
        package = entry.dist.name if entry.dist else entry.module
        if package == "trainer":
            continue
        try:
            if entry.name in found:
                raise ValueError("another task has that name")
            if not isinstance(spec := entry.load(), TaskSpec):
                raise TypeError(f"{entry.value} is not a TaskSpec")
            found[entry.name] = dataclasses.replace(spec, package=package)
        except Exception as error:  # Another package's fault must not stop the other tasks.
            console.warn(f"--task {entry.name} of the package {package} is left out: {error}")
    return found


def find(name: str) -> TaskSpec:
    return installed()[name]


def by_rows(allowed: Sequence[str]) -> Sequence[str]:
    """Those that rows alone may choose. A reranker's rows are also those of other tasks."""
    return [name for name in allowed if name != "rerank"] or allowed


def foreign_options(task: str) -> set[str]:
    """The options that only other tasks have. A stored run's task may have been uninstalled."""
    names = {name: set(spec.option_names) for name, spec in installed().items()}
    return set().union(*names.values()) - names.get(task, set())


def heads() -> tuple[str, ...]:
    return tuple(dict.fromkeys(head for spec in installed().values() for head in spec.heads))


def metrics() -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for spec in installed().values() for name in spec.metrics))


def options_for(command: str) -> Any:
    """A group of settings with every task's options that `command` takes."""
    found: dict[str, tuple[Any, dataclasses.Field[Any]]] = {}
    for task, spec in installed().items():
        hints = typing.get_type_hints(spec.options)
        for field in dataclasses.fields(spec.options):
            if command not in ("train", *field.metadata.get("commands", ())):
                continue
            _, first = found.setdefault(field.name, (hints[field.name], field))
            if (first.default, first.metadata) != (field.default, field.metadata):
                raise UsageError(
                    f"--task {task} and another task mean different things by {flag(field.name)}. "
                    f"Uninstall {spec.package}, or give its option another name."
                )
    fields = [
        (name, hint, dataclasses.field(default=field.default, metadata=field.metadata))
        for name, (hint, field) in found.items()
    ]
    title = {"TITLE": "Task options"}
    return dataclasses.make_dataclass("TaskOptions", fields, namespace=title, frozen=True)


def check_options(task: str, given: Any, *, allow_harmless: bool = False) -> None:
    """Refuse options that belong to other tasks. `given` is an instance of `options_for`.

    With `allow_harmless`, those that cannot affect a result pass, so one command suits any model.
    """
    for name, item in declared(type(given)).items():
        if name in find(task).option_names or getattr(given, name) == item.default:
            continue
        if not (allow_harmless and item.may_change_on_resume):
            users = " or ".join(
                key for key, spec in installed().items() if name in spec.option_names
            )
            raise UsageError(f"{item.flag} is for --task {users}, not {task}. Remove it.")
