"""Choose the device, out loud, before any data is read. There is no silent fall-back."""

from __future__ import annotations

import os
from dataclasses import dataclass

from trainer import console, launcher
from trainer.distributed.ranks import Ranks, join
from trainer.errors import TrainerError, UsageError
from trainer.machine import hardware
from trainer.machine.settings import MachineSettings


@dataclass(frozen=True)
class Device:
    kind: str  # "cpu" or "gpu"
    name: str
    threads: int
    index: int = 0  # among this machine's GPUs


def start(machine: MachineSettings, *, demo: bool = False) -> tuple[Ranks, Device]:
    """Meet the other ranks, and give each its GPU or its share of the cores."""
    threads = machine.threads or max(1, hardware.usable_cores() // launcher.local_size())
    wanted = _wants_gpu(machine.device)
    # TensorFlow sizes its thread pools once, when the first session opens.
    os.environ["TF_NUM_INTRAOP_THREADS"] = str(threads)
    os.environ["TF_NUM_INTEROP_THREADS"] = "2" if wanted else "1"
    os.environ.setdefault("RAYON_NUM_THREADS", str(machine.threads or hardware.usable_cores()))
    if wanted:
        from trainer.doctor.quick import before_gpu_use

        before_gpu_use()
    else:
        os.environ["CUDA_VISIBLE_DEVICES"] = "-1"

    ranks = join(machine.stall_timeout)
    lenient = demo and machine.device == "auto"
    gpus = ranks.together(lambda: _gpus(machine, ranks.local_size, lenient) if wanted else [])
    on_gpu = ranks.gather(bool(gpus))
    if all(on_gpu):
        device = Device("gpu", gpus[ranks.local_rank], threads, ranks.local_rank)
    else:
        ranks.together(lambda: _check_all_on_cpu(on_gpu, lenient))
        device = Device("cpu", hardware.processor_name(), threads)
    _announce(ranks, device, machine.precision)
    return ranks, device


def _announce(ranks: Ranks, device: Device, precision: str) -> None:
    workers = f"{console.count(ranks.size, 'rank')} ({ranks.transport})"
    threads = console.count(device.threads, "thread") + (" each" if ranks.size > 1 else "")
    console.say(f"Device: {device.kind.upper()} ({device.name}), {workers}, {threads}, {precision}")
    native = {"fp32": True, "bf16": hardware.has_native_bf16(), "fp16": False}
    if device.kind == "cpu" and not native[precision]:
        console.warn(f"this processor emulates {precision}, so fp32 will be faster")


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


def _gpus(machine: MachineSettings, local_ranks: int, lenient: bool) -> list[str]:
    """The name of each local rank's GPU; none if the demo has to make do with the CPU."""
    from trainer.machine.quiet import muted, tf

    with muted():
        found = tf.config.list_physical_devices("GPU")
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
        return []
    if machine.deterministic:
        tf.config.experimental.enable_op_determinism()
        tf.config.experimental.enable_tensor_float_32_execution(False)
    details = map(tf.config.experimental.get_device_details, found)
    return [detail.get("device_name", "NVIDIA") for detail in details]


def _check_all_on_cpu(on_gpu: list[bool], lenient: bool) -> None:
    if not any(on_gpu):
        return
    mixed = f"rank {on_gpu.index(True)} has a GPU and rank {on_gpu.index(False)} has none"
    if not lenient:
        raise UsageError(f"{mixed}. Run on machines of one kind, or use --device cpu.")
    console.warn(f"{mixed}, so the demo uses the CPU")
