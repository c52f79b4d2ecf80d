"""A command's settings as the keywords of a function."""

from __future__ import annotations

import inspect
import os
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import numpy as np

from trainer.cli import flags, job_file
from trainer.data import in_memory
from trainer.errors import UsageError
from trainer.settings import REQUIRED, Setting, declared, flag

F = TypeVar("F", bound=Callable[..., Any])


def shown(cls: type, *hidden: str) -> Callable[[F], F]:
    """In the function's signature, the settings of `cls` take the place of `**settings`.

    Notebooks complete from that, and `scripts/python_stub.py` writes it down for editors.
    """

    def decorate(function: F) -> F:
        signature = inspect.signature(function)
        *own, _ = signature.parameters.values()
        taken = {*hidden, *signature.parameters}
        more = [_parameter(item) for name, item in declared(cls).items() if name not in taken]
        function.__signature__ = signature.replace(parameters=[*own, *more])  # type: ignore[attr-defined]
        return function

    return decorate


def checked(command: str, cls: type, values: Mapping[str, Any]) -> dict[str, Any]:
    """The settings as the command line would give them, over those of a job file."""
    parser = flags.Parser(command, cls, "")
    for name in values:
        if name not in parser.declared:
            parser.given([f"{flag(name)}="])  # It refuses this, and names the flag that is meant.
            raise UsageError(f"{command} has no keyword {name!r}. Write flags with underscores.")
    given = {name: parser.declared[name].convert(plain(value)) for name, value in values.items()}
    if "config" not in given:
        return given
    return job_file.merge(job_file.read(given["config"], parser.declared), given)


def plain(value: Any) -> Any:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _parameter(item: Setting) -> inspect.Parameter:
    kind = f"Literal{list(item.choices)}" if item.choices else item.kind.__name__
    if item.repeated:
        kind = f"{kind} | Sequence[{kind}]"
    elif in_memory.holds_data(item.name, []):
        kind = "Data"
    elif item.path or item.metavar in ("FILE", "DIR", "PATH"):
        kind = "StrPath"
    default = inspect.Parameter.empty if item.default is REQUIRED else item.default
    return inspect.Parameter(
        item.name,
        inspect.Parameter.KEYWORD_ONLY,
        default=default,
        annotation=kind if item.default is REQUIRED else f"{kind} | None",
    )
