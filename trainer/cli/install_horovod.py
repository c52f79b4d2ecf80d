"""`trainer install-horovod`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from trainer.cli import flags
from trainer.distributed import horovod_build
from trainer.settings import setting

ABOUT = "Build Horovod for the installed TensorFlow: with Gloo, and MPI or NCCL where present."
EXAMPLES = (
    "trainer install-horovod",
    "HOROVOD_CUDA_HOME=/usr/local/cuda trainer install-horovod --nccl",
)


@dataclass(frozen=True)
class Settings:
    nccl: bool = setting(False, "require NCCL, even without a GPU (as when building an image)")
    rebuild: bool = setting(False, "compile again even if a cached wheel fits")


def resolve(argv: Sequence[str]) -> Settings:
    return flags.parse("install-horovod", Settings, argv, ABOUT, EXAMPLES)


def run(argv: Sequence[str]) -> None:
    chosen = resolve(argv)
    horovod_build.install(require_nccl=chosen.nccl, rebuild=chosen.rebuild)
