"""Whether to compile, and why. No TensorFlow.

The constants are estimates from op counts and memory traffic. They were not timed on a GPU.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from trainer.machine.device import Device
from trainer.machine.settings import MachineSettings
from trainer.nn.architecture import Architecture

_TRAINING_COMPILE_SECONDS, _INFERENCE_COMPILE_SECONDS = 30.0, 5.0
_DISPATCH_SECONDS = 1.5e-3  # saved in a layer's two passes: about 200 ops less for the host
_TRAFFIC_SECONDS = 1e-9  # saved there for each activation, where the GPU is what takes the time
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
    saved = steps * _saved(machine, config, tokens)
    return _choose(machine, device, saved >= _TRAINING_COMPILE_SECONDS)


def for_inference(
    machine: MachineSettings, device: Device, config: Architecture, rows: float
) -> Choice:
    """`rows` is a rank's total. A forward pass saves about a third as much as both passes."""
    saved = _saved(machine, config, rows * _TOKENS_IN_A_ROW) / 3
    return _choose(machine, device, saved >= _INFERENCE_COMPILE_SECONDS)


def _saved(machine: MachineSettings, config: Architecture, tokens: float) -> float:
    dispatch = math.ceil(tokens / machine.token_cap) * _DISPATCH_SECONDS
    return config.num_hidden_layers * max(dispatch, tokens * config.hidden_size * _TRAFFIC_SECONDS)


def _choose(machine: MachineSettings, device: Device, repays: bool) -> Choice:
    if machine.xla is not None:
        return Choice(machine.xla, "--xla" if machine.xla else "--no-xla")
    if device.kind == "cpu":
        return Choice(False, "the default on a CPU")
    if device.xla_problem:
        return Choice(False, f"XLA cannot be relied on here: {device.xla_problem}")
    if not repays:
        return Choice(False, "the run is too short to repay compiling; --xla compiles anyway")
    return Choice(True, "the default on a GPU; --no-xla turns it off")
