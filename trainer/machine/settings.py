"""Where and how precisely to compute."""

from __future__ import annotations

from dataclasses import dataclass

from trainer.settings import setting


@dataclass(frozen=True)
class MachineSettings:
    TITLE = "Machine"

    device: str = setting(
        "auto",
        "auto is the GPU wherever there is an NVIDIA card, and never falls back",
        choices=("auto", "cpu", "gpu"),
        may_change_on_resume=True,
    )
    precision: str = setting(
        "fp32",
        "of the matmuls; auto is the fastest that the device has in hardware. Weights stay fp32. "
        "int8 is for predict, evaluate and embed on a CPU",
        choices=("fp32", "bf16", "fp16", "int8", "auto"),
    )
    token_cap: int = setting(
        8192,
        "most tokens in a micro-batch; lower it for less memory, by gradient accumulation",
        at_least=1,
        may_change_on_resume=True,
    )
    threads: int | None = setting(
        None,
        "threads for each rank (default: its share of the cores)",
        at_least=1,
        may_change_on_resume=True,
    )
    xla: bool | None = setting(
        None,
        "run as compiled XLA programs (default: on a GPU, if the run is long enough to repay it)",
        may_change_on_resume=True,
    )
    kernels: str = setting(
        "auto",
        "on a CPU, the trainer's fused kernels or TensorFlow's own ops; auto is fused where built",
        choices=("auto", "fused", "plain"),
        may_change_on_resume=True,
    )
    deterministic: bool = setting(
        False,
        "repeat bit for bit on GPUs too, more slowly and without TF32",
        may_change_on_resume=True,
    )
    stall_timeout: float = setting(
        600.0,
        "end the job when one step, or a wait for another rank, takes longer than this",
        metavar="SECONDS",
        above=0,
        may_change_on_resume=True,
    )
