"""The device that a rank computes on."""

from __future__ import annotations

from dataclasses import dataclass, field

PRECISIONS = ("bf16", "fp16", "fp32")  # best first: bf16 needs no loss scaling


@dataclass(frozen=True)
class Device:
    """In a job, the fields from `native` on describe all of its ranks' devices together."""

    kind: str  # "cpu" or "gpu"
    name: str
    threads: int
    visible: str = "0"  # the GPUs that this process has pinned, of which it uses the first
    capability: int = field(default=0, kw_only=True)  # of that GPU, such as 90
    native: tuple[str, ...] = ("fp32",)  # the precisions that it has in hardware, best first
    xla_problem: str | None = None  # why XLA might not compile for it
    compiles_kernels: bool = False  # too new for TensorFlow's own, which it must build from PTX
    fused: bool = False  # It runs the fused kernels: in C++ on a CPU, and in Triton on a GPU.
    usual_precision: str = "fp32"  # without --precision

    def precision(self, asked: str | None) -> str:
        asked = asked or self.usual_precision
        return self.native[0] if asked == "auto" else asked
