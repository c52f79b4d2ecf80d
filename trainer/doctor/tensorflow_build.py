"""What the installed TensorFlow was built against, read from its files without importing it.

Its `build_info` no longer names CUDA's version, but the headers that it ships do.
"""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path

# The libraries without which TensorFlow ignores every GPU, and the macro with each one's version.
_NEEDED = {
    "cudart": "CUDART",
    "cublas": "CUBLAS",
    "cublasLt": "CUBLAS",
    "cufft": "CUFFT",
    "cusolver": "CUSOLVER",
    "cusparse": "CUSPARSE",
    "cudnn": "CUDNN",
}


@dataclass(frozen=True)
class TensorFlowBuild:
    """What TensorFlow was built against, from its headers. A missing one leaves a version empty."""

    for_cuda: bool
    cuda: tuple[int, ...]
    cudnn: tuple[int, ...]
    nccl: tuple[int, ...]
    capabilities: list[tuple[int, int]]
    libraries: dict[str, str]  # "cudart": "libcudart.so.12"


def read(package: Path) -> TensorFlowBuild:
    info = _text(package / "python/platform/build_info.py")
    config = _text(package / "include/third_party/gpus/cuda/cuda_config.h")
    cudnn = _text(package / "include/third_party/gpus/cudnn/include/cudnn_version.h")
    nccl = _text(package / "include/external/cuda_nccl/include/nccl.h")
    majors = {name: _numbers(config, f"TF_{macro}_VERSION") for name, macro in _NEEDED.items()}
    return TensorFlowBuild(
        for_cuda=re.search(r"is_cuda_build\W+True", info) is not None,
        cuda=_numbers(config, "TF_CUDA_VERSION")[:2],
        cudnn=_numbers(cudnn, "CUDNN_MAJOR", "CUDNN_MINOR"),
        nccl=_numbers(nccl, "NCCL_MAJOR", "NCCL_MINOR"),
        capabilities=[divmod(n, 10) for n in _numbers(config, "TF_CUDA_COMPUTE_CAPABILITIES")],
        libraries={name: f"lib{name}.so.{major[0]}" for name, major in majors.items() if major},
    )


def _numbers(header: str, *macros: str) -> tuple[int, ...]:
    values = [value for macro in macros for value in re.findall(rf"#define {macro} (.*)", header)]
    return tuple(map(int, re.findall(r"\d+", " ".join(values))))


def _text(path: Path) -> str:
    return path.read_text(errors="replace") if path.is_file() else ""
