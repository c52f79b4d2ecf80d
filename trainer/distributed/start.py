"""Choose the device, out loud, before any data is read. There is no silent fall-back."""

from __future__ import annotations

import dataclasses
import os
from pathlib import Path

from trainer import console, launcher
from trainer.distributed.ranks import Ranks
from trainer.distributed.rendezvous import join
from trainer.doctor import tensorflow_build
from trainer.errors import TrainerError, UsageError
from trainer.kernels import choice as kernels
from trainer.machine import hardware, xla_flags
from trainer.machine.device import Device
from trainer.machine.settings import MachineSettings


def start(
    machine: MachineSettings, *, training: bool = False, demo: bool = False
) -> tuple[Ranks, Device]:
    """Meet the other ranks, and give each its GPU or its share of the cores."""
    threads = machine.threads or max(1, hardware.usable_cores() // launcher.local_size())
    wanted, xla_problem = _wants_gpu(machine.device), None
    # TensorFlow sizes its thread pools once, when the first session opens.
    os.environ["TF_NUM_INTRAOP_THREADS"] = str(threads)
    os.environ["TF_NUM_INTEROP_THREADS"] = "2" if wanted else "1"
    os.environ.setdefault("RAYON_NUM_THREADS", str(machine.threads or hardware.usable_cores()))
    if wanted and machine.precision == "int8":
        raise UsageError("--precision int8 runs only on a CPU. Add --device cpu, or use fp16.")
    if wanted:
        from trainer.doctor.quick import before_gpu_use

        xla_problem = before_gpu_use()
        # A collective starts at Horovod's next cycle. Its usual 1 ms is a quarter of a GPU's step.
        os.environ.setdefault("HOROVOD_CYCLE_TIME", "0.1")
    else:
        os.environ["CUDA_VISIBLE_DEVICES"] = "-1"
    if machine.xla or (wanted and machine.xla is None):
        xla_flags.apply(wanted)

    ranks = join(machine.stall_timeout)
    lenient = demo and machine.device == "auto"
    gpu = ranks.together(lambda: _pin_gpu(ranks, threads, lenient) if wanted else None)
    on_gpu = ranks.gather(gpu is not None)
    if gpu and all(on_gpu):
        usual = "auto" if training else "fp32"
        device = dataclasses.replace(gpu, xla_problem=xla_problem, usual_precision=usual)
    else:
        ranks.together(lambda: _check_all_on_cpu(on_gpu, lenient))
        device = _cpu(threads)
    if machine.deterministic:
        from trainer.machine.quiet import tf

        tf.config.experimental.enable_op_determinism()
        tf.config.experimental.enable_tensor_float_32_execution(False)
    fused = ranks.together(lambda: kernels.is_fused(machine, device))
    device = dataclasses.replace(device, fused=fused)
    device = _in_common(device, ranks.gather(device))
    _announce(ranks, device, machine)
    return ranks, device


def as_guest(use_gpu: bool) -> Device:
    """The device for `trainer.load`, which runs in another program's process."""
    from trainer.machine import gpus

    visible, cores = gpus.pin_as_guest(use_gpu), hardware.usable_cores()
    if not use_gpu:
        cpu = _cpu(cores)
        return dataclasses.replace(cpu, fused=kernels.is_fused(MachineSettings(), cpu))
    if not visible:
        raise TrainerError(
            "TensorFlow finds no GPU that it can use. Run `trainer doctor` for the cause, or pass "
            'device="cpu" to use the CPU knowingly.'
        )
    first = gpus.listed()[int(visible.partition(",")[0])]
    return Device("gpu", first.name, cores, visible, first.native)


def _cpu(threads: int) -> Device:
    native = ("bf16", "fp32") if hardware.has_native_bf16() else ("fp32",)
    return Device("cpu", hardware.processor_name(), threads, native=native)


def _in_common(mine: Device, everyone: list[Device]) -> Device:
    """All ranks must build the same graph, so they go by the least capable device."""
    return dataclasses.replace(
        mine,
        native=tuple(each for each in mine.native if all(each in d.native for d in everyone)),
        xla_problem=next((device.xla_problem for device in everyone if device.xla_problem), None),
        compiles_kernels=any(device.compiles_kernels for device in everyone),
        fused=all(device.fused for device in everyone),
    )


def _announce(ranks: Ranks, device: Device, machine: MachineSettings) -> None:
    workers = f"{console.count(ranks.size, 'rank')} ({ranks.transport})"
    threads = console.count(device.threads, "thread") + (" each" if ranks.size > 1 else "")
    precision, best = device.precision(machine.precision), device.precision("auto")
    line = f"Device: {device.kind.upper()} ({device.name}), {workers}, {threads}, {precision}"
    if precision == "fp32" != best:
        line += f" (--precision auto would use {best}, which is faster here)"
    console.say(", ".join(filter(None, [line, kernels.describe(machine, device)])))
    if precision not in (*device.native, "int8"):
        problem = "this processor emulates" if device.kind == "cpu" else "this GPU emulates"
        console.warn(f"{problem} {precision}, so {best} will be faster")
    if device.compiles_kernels:
        console.say(
            "This GPU is newer than TensorFlow's kernels, so the driver compiles them first. The "
            "first step may take half an hour, and --stall-timeout allows for that."
        )


def _wants_gpu(choice: str) -> bool:
    if choice == "cpu":
        return False
    if hardware.gpus_hidden():
        why = "CUDA_VISIBLE_DEVICES hides every GPU. Unset it"
    elif not hardware.nvidia_cards():
        why = "this machine has no NVIDIA GPU. In a container or pod, ask for one"
    else:
        return True
    if choice == "gpu":
        raise UsageError(f"--device gpu, but {why}, or use --device cpu.")
    return False


def _pin_gpu(ranks: Ranks, threads: int, lenient: bool) -> Device | None:
    """This rank's GPU; None if the demo has to make do with the CPU."""
    from trainer.machine import gpus

    found, local_ranks = gpus.listed(), ranks.local_size
    if not found:
        raise TrainerError(
            "this machine has an NVIDIA card, but TensorFlow cannot use it. Run `trainer doctor` "
            "for the cause, or pass --device cpu to use the CPU knowingly."
        )
    if len(found) < local_ranks:
        shortage = f"{local_ranks} ranks run on a machine with {console.count(len(found), 'GPU')}"
        if not lenient:
            raise UsageError(
                f"{shortage}, and each needs its own. Start {len(found)} on each machine "
                f"(horovodrun -np {len(found)}), or use --device cpu."
            )
        console.warn(f"{shortage}, so the demo uses the CPU. For the GPU: -np {len(found)}")
        gpus.pin_as_guest(use=False)
        return None
    mine, visible = found[ranks.local_rank], gpus.pin(ranks.local_rank)
    (major, minor), too_new = mine.capability, _is_too_new(mine.capability)
    device = Device("gpu", mine.name, threads, visible, mine.native, capability=10 * major + minor)
    return dataclasses.replace(device, compiles_kernels=too_new)


def _is_too_new(capability: tuple[int, int]) -> bool:
    """TensorFlow's kernels run only on cards of the generations that they were built for."""
    from trainer.machine.quiet import tf

    built = tensorflow_build.read(Path(tf.__file__).parent).capabilities
    return bool(built) and capability[0] > max(built)[0]


def _check_all_on_cpu(on_gpu: list[bool], lenient: bool) -> None:
    if not any(on_gpu):
        return
    mixed = f"rank {on_gpu.index(True)} has a GPU and rank {on_gpu.index(False)} has none"
    if not lenient:
        raise UsageError(f"{mixed}. Run on machines of one kind, or use --device cpu.")
    console.warn(f"{mixed}, so the demo uses the CPU")
