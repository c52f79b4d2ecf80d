"""How the encoder computes on a given device. Only `precision` changes more than rounding."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

from trainer.machine.device import Device
from trainer.machine.settings import MachineSettings
from trainer.nn.config import Config

_CPU_ACTIVATIONS = 1024 * 768  # tokens times width, for each thread
TOKEN_CAP = 8192  # The Triton kernels keep half as much for each token, so they take twice this.
KERNEL_PRECISIONS = ("bf16", "fp16")


@dataclass(frozen=True)
class Tuning:
    precision: str = "fp32"  # of the matmuls; softmax and norms compute in fp32
    buckets: int = 4  # Plain attention pads each of this many groups of sequences to its longest.
    xla: bool = False  # Run as compiled programs over fixed shapes.
    token_cap: int = TOKEN_CAP  # for a micro-batch
    row_cap: int | None = None
    cpu_kernels: bool = True  # Use the ops that are quickest on a CPU.
    fused: bool = False  # Use the C++ kernels of `trainer/kernels`.
    constant_weights: bool = False  # They are loaded once, so they may be laid out once.
    triton: int = 0  # Programs call the Triton kernels, for this compute capability, such as 90.
    token_block: int = 64  # The Triton kernels take a multiple of this many tokens.
    cudnn: bool = False  # for LSTMs

    def covers_layers(self, config: Config) -> bool:
        """Whether the Triton kernels compute this model's norms and activations."""
        aligned = config.hidden_size % 16 == config.intermediate_size % 16 == 0
        fits = aligned and config.hidden_size <= 2048
        return bool(self.triton) and self.precision in KERNEL_PRECISIONS and fits

    def covers_attention(self, config: Config) -> bool:
        fits = config.head_size in range(32, 129, 16) and not config.HAS_SCORE_BIAS
        return self.covers_layers(config) and fits


def for_training(
    machine: MachineSettings, device: Device, xla: bool, tokens: float = math.inf
) -> Tuning:
    """`tokens` is a rank's mean in a step."""
    # A run that began on plain kernels goes back to them after the device is chosen.
    on_cpu, own = device.kind == "cpu", machine.kernels != "plain"
    precision = device.precision(machine.precision)
    triton = device.capability if own and device.fused and xla else 0
    return Tuning(
        precision,
        buckets=4 if on_cpu else 1,  # A CPU pays for padding, and a GPU for each bucket's launches.
        xla=xla,
        token_cap=machine.token_cap or TOKEN_CAP * (1 + (triton > 0 and precision != "fp32")),
        cpu_kernels=on_cpu,
        fused=own and device.fused and on_cpu,
        triton=triton,
        token_block=32 if tokens < 512 else 64,  # Or much of a small batch would be filler.
        cudnn=own and not on_cpu,
    )


def for_inference(
    machine: MachineSettings,
    device: Device,
    config: Config,
    rows: int | None = None,
    xla: bool = False,
    constant_weights: bool = False,
) -> Tuning:
    """Rows come sorted by length, so one bucket wastes little."""
    tuned = for_training(machine, device, xla)
    cap = tuned.token_cap
    if device.kind == "cpu":  # Enough for matmuls to near their peak; more only fills the cache.
        cap = min(cap, _CPU_ACTIVATIONS * device.threads // config.hidden_size)
    return replace(tuned, buckets=1, token_cap=cap, row_cap=rows, constant_weights=constant_weights)
