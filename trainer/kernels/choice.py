"""Whether a command uses the fused kernels, and what its first line says of them."""

from __future__ import annotations

from trainer.errors import UsageError
from trainer.kernels import library
from trainer.machine.device import Device
from trainer.machine.settings import MachineSettings


def is_fused(machine: MachineSettings, kind: str) -> bool:
    """For this rank, on a device of this kind. `--kernels fused` never falls back."""
    if machine.kernels == "plain":
        return False
    problem = _unsuited(machine, kind)
    if not problem and not library.installed():
        problem = "they are not built for this installation. Run `trainer install-horovod`"
    if problem and machine.kernels == "fused":
        raise UsageError(f"--kernels fused, but {problem}, or use --kernels plain.")
    return not problem


def describe(machine: MachineSettings, device: Device) -> str | None:
    """None where they are no option."""
    if device.fused:
        return f"fused kernels ({library.usable()[0].name})"
    if _unsuited(machine, device.kind):
        return None
    if machine.kernels == "plain":
        return "plain kernels"
    return "plain kernels (`trainer install-horovod` builds the faster, fused ones)"


def _unsuited(machine: MachineSettings, kind: str) -> str | None:
    if kind != "cpu":
        return "they run only on a CPU. Add --device cpu"
    if machine.xla:
        return "XLA compiles kernels of its own. Leave out --xla"
    if machine.precision not in ("fp32", "bf16", "auto"):
        return f"they do not compute in {machine.precision}. Choose fp32 or bf16"
    return None
