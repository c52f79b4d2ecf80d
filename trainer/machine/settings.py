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
    precision: str | None = setting(
        None,
        "the precision of the matmuls; weights stay in fp32. auto picks the fastest that the "
        "hardware supports. int8 is only for inference on a CPU (default: auto for training on a "
        "GPU, and otherwise fp32)",
        choices=("fp32", "bf16", "fp16", "int8", "auto"),
        earlier_default="fp32",
    )
    token_cap: int | None = setting(
        None,
        "the most tokens in a micro-batch; lower it to save memory by gradient accumulation "
        "(default: 8192, or 16384 with the Triton kernels)",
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
        "use the trainer's fused kernels (C++ on a CPU, Triton on a GPU) or plain ops; "
        "auto uses the fused ones where they can run",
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
