"""How XLA compiles. TensorFlow reads these once, so they are set before it starts."""

from __future__ import annotations

import hashlib
import os
from contextlib import suppress
from pathlib import Path

from trainer.cache import cache_folder
from trainer.errors import UsageError
from trainer.machine import hardware, packages

# On an H200, XLA's own Triton matmuls nearly doubled the compile time, and were slower than cuBLAS.
GPU_FLAGS = "--xla_gpu_enable_triton_gemm=false"
_CACHE = "--tf_xla_persistent_cache_directory"


def apply(on_gpu: bool) -> None:
    """The user's own flags come later, and so prevail."""
    if on_gpu:
        _prepend("XLA_FLAGS", GPU_FLAGS)
    # TensorFlow names a compiled program by its text alone, so all else goes in the folder's name.
    machine = hardware.nvidia_cards() if on_gpu else sorted(hardware.processor_features())
    facts = packages.tensorflow_release(), machine, read("XLA_FLAGS")
    if _CACHE not in read("TF_XLA_FLAGS"):
        with suppress(UsageError):  # With nowhere to write, each run compiles for itself.
            folder = cache_folder(f"xla/{hashlib.sha256(repr(facts).encode()).hexdigest()[:16]}")
            _prepend("TF_XLA_FLAGS", f'{_CACHE}="{folder.absolute()}"')


def read(variable: str) -> str:
    """It holds either flags or the name of a file of them."""
    flags = os.environ.get(variable, "")
    return Path(flags).read_text() if os.path.isfile(flags) else flags


def _prepend(variable: str, flags: str) -> None:
    if flags not in (given := read(variable)):
        os.environ[variable] = f"{flags} {given}".strip()
