"""A program as XLA takes it, made on a machine with no card."""

from __future__ import annotations

import re
from typing import Any

from trainer.machine.quiet import muted, tf
from trainer.nn.compiled.program import Program


def hlo(program: Program) -> bytes:
    """A serialised HloModuleProto. It does not say which arguments are written in place."""
    return _lowered(program, "hlo_serialized")


def stablehlo(program: Program) -> str:
    text = _lowered(program, "stablehlo")
    for number in range(program.updates):
        argument = rf"(func @main\(.*?%arg{number}: tensor<[^>]*>)( \{{[^}}]*\}})?"
        text = re.sub(argument, rf"\1 {{tf.aliasing_output = {number} : i32}}", text, count=1)
    return text


def _lowered(program: Program, stage: str) -> Any:
    """By the rules for a GPU, which are not all those for a CPU."""
    with muted():
        compiled = tf.function(program.body, autograph=False, jit_compile=True)
        lower = compiled.experimental_get_compiler_ir(*program.specs)
        return lower(stage=stage, platform_name="GPU")
