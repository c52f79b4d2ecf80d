"""`trainer install-horovod`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from trainer import console
from trainer.cli import flags
from trainer.distributed import horovod_build
from trainer.errors import TrainerError
from trainer.kernels import build as kernel_build
from trainer.settings import setting

ABOUT = (
    "Build Horovod for the installed TensorFlow: with Gloo, and MPI or NCCL where present. Also "
    "build the fused CPU kernels."
)
EXAMPLES = (
    "trainer install-horovod",
    "HOROVOD_CUDA_HOME=/usr/local/cuda trainer install-horovod --nccl",
)


@dataclass(frozen=True)
class Settings:
    nccl: bool = setting(False, "require NCCL, even without a GPU (as when building an image)")
    rebuild: bool = setting(False, "compile again even if a cached build fits")


def resolve(argv: Sequence[str]) -> Settings:
    return flags.parse("install-horovod", Settings, argv, ABOUT, EXAMPLES)


def run(argv: Sequence[str]) -> None:
    chosen = resolve(argv)
    horovod_build.install(require_nccl=chosen.nccl, rebuild=chosen.rebuild)
    try:
        kernel_build.install(chosen.rebuild)
    except TrainerError as error:
        console.warn(f"without the fused kernels, training on a CPU is slower. {error}")
