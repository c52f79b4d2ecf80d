"""How the encoder computes on a given device. Only `precision` changes more than rounding."""

from __future__ import annotations

from dataclasses import dataclass

from trainer.machine.device import Device
from trainer.machine.settings import MachineSettings
from trainer.nn.config import Config

_CPU_ACTIVATIONS = 1024 * 768  # tokens times width, for each thread


@dataclass(frozen=True)
class Tuning:
    precision: str = "fp32"  # of the matmuls; the residual stream, softmax and norms stay fp32
    buckets: int = 4  # Plain attention pads each of this many groups of sequences to its longest.
    xla: bool = False  # Run as compiled programs over fixed shapes.
    token_cap: int = 8192  # for a micro-batch
    row_cap: int | None = None
    cpu_kernels: bool = True  # Use the ops that are quickest on a CPU.
    fused: bool = False  # Use the kernels of `trainer/kernels`.
    constant_weights: bool = False  # They are loaded once, so they may be laid out once.


def for_training(machine: MachineSettings, device: Device, xla: bool) -> Tuning:
    # A CPU pays for padded arithmetic, and a GPU for each launch, of which a bucket adds many.
    on_cpu = device.kind == "cpu"
    precision = device.precision(machine.precision)
    buckets, fused = 4 if on_cpu else 1, _is_fused(machine, device)
    return Tuning(precision, buckets, xla, machine.token_cap, None, on_cpu, fused)


def for_inference(
    machine: MachineSettings,
    device: Device,
    config: Config,
    rows: int | None = None,
    xla: bool = False,
    constant_weights: bool = False,
) -> Tuning:
    """Rows come sorted by length, so one bucket wastes little."""
    cap, on_cpu = machine.token_cap, device.kind == "cpu"
    if on_cpu:  # Enough for matmuls to near their peak; more only fills the cache.
        cap = min(cap, _CPU_ACTIVATIONS * device.threads // config.hidden_size)
    precision, fused = device.precision(machine.precision), _is_fused(machine, device)
    return Tuning(precision, 1, xla, cap, rows, on_cpu, fused, constant_weights)


def _is_fused(machine: MachineSettings, device: Device) -> bool:
    """A run that began on plain kernels goes back to them after the device is chosen."""
    return device.fused and machine.kernels != "plain"
