"""How the encoder computes on a given device. Only `precision` changes more than rounding."""

from __future__ import annotations

from dataclasses import dataclass

from trainer.machine.device import Device
from trainer.machine.settings import MachineSettings
from trainer.models.config import BertConfig

_CPU_ACTIVATIONS = 1024 * 768  # tokens times width, for each thread


@dataclass(frozen=True)
class Tuning:
    precision: str = "fp32"  # of the products; the residual stream, softmax and norms stay fp32
    buckets: int = 4  # Attention pads each of this many groups of sequences to its longest.
    xla: bool = False  # Compile the work between products, for a bounded set of token counts.
    token_cap: int = 8192
    row_cap: int | None = None


def for_training(machine: MachineSettings, device: Device) -> Tuning:
    # A CPU pays for padded arithmetic, and a GPU for each launch, of which a bucket adds many.
    buckets = 4 if device.kind == "cpu" else 1
    return Tuning(machine.precision, buckets, bool(machine.xla), machine.token_cap)


def for_inference(
    machine: MachineSettings, device: Device, config: BertConfig, rows: int | None = None
) -> Tuning:
    """Rows come sorted by length, so one bucket wastes little."""
    cap = machine.token_cap
    if device.kind == "cpu":  # Enough for products to near their peak; more only fills the cache.
        cap = min(cap, _CPU_ACTIVATIONS * device.threads // config.hidden_size)
    return Tuning(machine.precision, 1, bool(machine.xla), cap, rows)
