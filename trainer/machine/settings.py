"""Where and how precisely to compute."""

from __future__ import annotations

from dataclasses import dataclass

from trainer.settings import setting


@dataclass(frozen=True)
class MachineSettings:
    TITLE = "Machine"

    device: str = setting(
        "auto",
        "auto uses the GPU if there is an NVIDIA card, and fails if that card cannot be used",
        choices=("auto", "cpu", "gpu"),
        may_change_on_resume=True,
    )
    precision: str = setting(
        "fp32",
        "the precision of the matmuls; weights stay in fp32. auto picks the fastest that the "
        "hardware supports. int8 is only for inference on a CPU",
        choices=("fp32", "bf16", "fp16", "int8", "auto"),
    )
    token_cap: int = setting(
        8192,
        "the most tokens in a micro-batch; lower it to save memory by gradient accumulation",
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
        "compile the model with XLA (default: on a GPU, if the run is long enough to gain from it)",
        may_change_on_resume=True,
    )
    kernels: str = setting(
        "auto",
        "on a CPU, use the trainer's fused kernels or TensorFlow's plain ops; auto uses the fused "
        "ones if they are built",
        choices=("auto", "fused", "plain"),
        may_change_on_resume=True,
    )
    deterministic: bool = setting(
        False,
        "make GPU runs reproducible bit for bit; this is slower, and turns off TF32",
        may_change_on_resume=True,
    )
    stall_timeout: float = setting(
        600.0,
        "end the job when one step, or a wait for another rank, takes longer than this",
        metavar="SECONDS",
        above=0,
        may_change_on_resume=True,
    )
