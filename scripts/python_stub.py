"""Write trainer/__init__.pyi from the settings' declarations: `python scripts/python_stub.py`."""

from __future__ import annotations

import inspect
from pathlib import Path

import trainer

STUB = Path(__file__).parents[1] / "trainer" / "__init__.pyi"
_OPENING = f"""# Written by scripts/python_stub.py.
# ruff: noqa: E501
# fmt: off
from collections.abc import Sequence
from typing import Any, Literal

from trainer.api import Model, load
from trainer.errors import TrainerError
from trainer.python.commands import Data, StrPath, TrainResult

__version__: str
__all__ = {trainer.__all__}
"""


def render() -> str:
    return "\n".join([_OPENING, *map(_function, ("train", "evaluate", "export"))])


def _function(name: str) -> str:
    function = getattr(trainer, name)
    signature, lines = inspect.signature(function), [f"def {name}("]
    for each in signature.parameters.values():
        if each.kind is each.KEYWORD_ONLY and "    *," not in lines:
            lines.append("    *,")
        default = "" if each.default is each.empty else f" = {each.default!r}"
        lines.append(f"    {each.name}: {each.annotation}{default},")
    about = [f"    {line}".rstrip() for line in f'"""{inspect.getdoc(function)}\n"""'.split("\n")]
    return "\n".join([*lines, f") -> {signature.return_annotation}:", *about, ""])


if __name__ == "__main__":
    STUB.write_text(render(), encoding="utf-8")
