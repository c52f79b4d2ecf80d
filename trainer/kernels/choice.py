"""Whether a command uses the fused kernels, and what its first line says of them."""

from __future__ import annotations

from importlib.util import find_spec

from trainer.errors import UsageError
from trainer.kernels import library
from trainer.machine.device import Device
from trainer.machine.settings import MachineSettings

_FIRST_CAPABILITY = 80  # Triton's


def is_fused(machine: MachineSettings, device: Device) -> bool:
    """For this rank. `--kernels fused` never falls back."""
    if machine.kernels == "plain":
        return False
    problem = _unsuited(machine, device) or _missing(device)
    if problem and machine.kernels == "fused":
        raise UsageError(f"--kernels fused, but {problem}, or use --kernels plain.")
    return not problem


def describe(machine: MachineSettings, device: Device) -> str | None:
    """None where they are no option. On a GPU, the choice to compile decides, and says so."""
    on_cpu = device.kind == "cpu"
    if device.fused:
        return f"fused kernels ({library.usable()[0].name})" if on_cpu else None
    if _unsuited(machine, device):
        return None
    if machine.kernels == "plain":
        return "plain kernels"
    if on_cpu:
        return "plain kernels (`trainer install-horovod` builds the faster, fused ones)"
    return "plain kernels (`pip install triton` brings the faster, fused ones)"


def _missing(device: Device) -> str | None:
    if device.kind == "gpu":
        return None if find_spec("triton") else "Triton is not installed. Run `pip install triton`"
    if library.installed():
        return None
    return "they are not built for this installation. Run `trainer install-horovod`"


def _unsuited(machine: MachineSettings, device: Device) -> str | None:
    precision = device.precision(machine.precision)
    if device.kind == "gpu":
        if device.capability < _FIRST_CAPABILITY:
            return "they need compute capability 8.0, as an A100 or an L4 has. Use such a card"
        if machine.xla is False:
            return "on a GPU they run only in the compiled step. Leave out --no-xla"
        if precision == "fp32" and machine.kernels == "fused":  # auto still has the CRF's.
            return "on a GPU they do not compute in fp32. Add --precision auto"
        return None
    if machine.xla:
        return "XLA compiles kernels of its own. Leave out --xla"
    if precision not in ("fp32", "bf16"):
        return f"they do not compute in {precision}. Choose fp32 or bf16"
    return None
