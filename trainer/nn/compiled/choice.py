"""Whether to compile, and why. No TensorFlow.

The constants are BERT-base's, for each of its twelve layers. Compile times are `make gpu-check`'s.
On an H200, a step of 32 rows took 50 ms op by op (in transformers, as the plain graph has not been
timed there) and 16 ms as XLA programs. Larger steps took at least 50 ms op by op too.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from trainer.machine.device import Device
from trainer.machine.settings import MachineSettings
from trainer.nn.architecture import Architecture
from trainer.nn.tuning import TOKEN_CAP

_TRAINING_COMPILE_SECONDS, _INFERENCE_COMPILE_SECONDS = 8.0, 0.8
_SAVED_SECONDS = 2.8e-3  # in the two passes over a micro-batch
_TOKENS_IN_A_ROW = 50  # a guess, as the rows to predict are not tokenised yet


class Choice(NamedTuple):
    on: bool
    reason: str

    def __str__(self) -> str:
        return f"{'compiled by XLA' if self.on else 'plain graph'} ({self.reason})"


def for_training(
    machine: MachineSettings, device: Device, config: Architecture, steps: int, tokens: float
) -> Choice:
    """`tokens` is a rank's mean in a step."""
    return _choose(machine, device, steps * _saved(machine, tokens) >= _TRAINING_COMPILE_SECONDS)


def for_inference(
    machine: MachineSettings, device: Device, config: Architecture, rows: float
) -> Choice:
    """`rows` is a rank's total. A forward pass saves about a third as much as both passes."""
    saved = _saved(machine, rows * _TOKENS_IN_A_ROW) / 3
    return _choose(machine, device, saved >= _INFERENCE_COMPILE_SECONDS)


def _saved(machine: MachineSettings, tokens: float) -> float:
    return math.ceil(tokens / (machine.token_cap or TOKEN_CAP)) * _SAVED_SECONDS


def _choose(machine: MachineSettings, device: Device, repays: bool) -> Choice:
    if machine.xla is not None:
        return Choice(machine.xla, "--xla" if machine.xla else "--no-xla")
    if device.kind == "cpu":
        return Choice(False, "the default on a CPU")
    if machine.kernels == "fused":
        return Choice(True, "--kernels fused")
    if device.xla_problem:
        return Choice(False, f"XLA cannot be relied on here: {device.xla_problem}")
    if not repays:
        return Choice(False, "the run is too short to repay compiling; --xla compiles anyway")
    return Choice(True, "the default on a GPU; --no-xla turns it off")
