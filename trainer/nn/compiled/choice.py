"""Whether to compile, and why. No TensorFlow.

The constants are BERT-base's, for each of its twelve layers. Compile times are `make gpu-check`'s.
The savings are the compiled step's over transformers run op by op, on an H100, since the plain
graph has not been timed on a card.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from trainer.machine.device import Device
from trainer.machine.settings import MachineSettings
from trainer.nn.architecture import Architecture
from trainer.nn.tuning import TOKEN_CAP

_TRAINING_COMPILE_SECONDS, _INFERENCE_COMPILE_SECONDS = 5.3, 0.6
_SAVED_IN_TRAINING = {1_500: 2.3e-3, 12_000: 1.7e-3, 16_000: 1.4e-3}  # in a micro-batch, by tokens
_SAVED_IN_INFERENCE = 2.0e-8  # for each token
_TOKENS_IN_A_ROW = 50  # a guess, as the rows to predict are not tokenised yet


class Choice(NamedTuple):
    on: bool
    reason: str

    def __str__(self) -> str:
        return f"{'compiled by XLA' if self.on else 'plain graph'} ({self.reason})"


def for_training(machine: MachineSettings, device: Device, steps: int, tokens: float) -> Choice:
    """`tokens` is a rank's mean in a step."""
    count = math.ceil(tokens / (machine.token_cap or 2 * TOKEN_CAP))
    each = float(np.interp(tokens / count, [*_SAVED_IN_TRAINING], [*_SAVED_IN_TRAINING.values()]))
    return _choose(machine, device, steps * count * each >= _TRAINING_COMPILE_SECONDS)


def for_inference(
    machine: MachineSettings, device: Device, config: Architecture, rows: float
) -> Choice:
    """`rows` is a rank's total."""
    saved = rows * _TOKENS_IN_A_ROW * _SAVED_IN_INFERENCE * config.hidden_size / 768
    return _choose(machine, device, saved >= _INFERENCE_COMPILE_SECONDS)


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
