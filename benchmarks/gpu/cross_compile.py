"""`python -m benchmarks.gpu.cross_compile CARD FILE...`: compile StableHLO for an absent card.

It runs in the environment of `requirements.txt`, with JAX's build of XLA and not TensorFlow's, and
prints what it found for each file as JSON. With no card there is no autotuning, so matmuls go to
cuBLAS.
"""

from __future__ import annotations

import json
import os
import resource
import sys
from pathlib import Path
from typing import Any

from benchmarks.gpu.cards import CARDS
from benchmarks.gpu.kernels import kernels

_FLAGS = "--xla_gpu_enable_triton_gemm=false --xla_gpu_autotune_level=0"


def compile_for(card: str, paths: list[Path]) -> dict[str, Any]:
    os.environ.update(JAX_SKIP_CUDA_CONSTRAINTS_CHECK="1", JAX_PLATFORMS="cpu", XLA_FLAGS=_FLAGS)
    from jax.experimental import topologies
    from jax.extend import backend
    from jax.extend.mlir import ir
    from jax.interpreters import mlir
    from jaxlib.xla_client import DeviceList

    config = CARDS[card].target_config()
    (device,) = topologies.get_topology_desc(
        platform="cuda", target_config=config, topology="1x1x1"
    ).devices
    found = {}
    for path in paths:
        began = _processor_seconds()
        with mlir.make_ir_context():
            module, options = ir.Module.parse(path.read_text()), backend.get_compile_options(1, 1)
            compiled = device.client.compile(module, DeviceList((device,)), options)
        seconds, hlo = _processor_seconds() - began, compiled.hlo_modules()[0].to_string()
        path.with_suffix(f".{card}.hlo").write_text(hlo)
        temporary = compiled.get_compiled_memory_stats().temp_size_in_bytes
        found[path.stem] = {"seconds": seconds, "temporary": temporary, "kernels": kernels(hlo)}
    return found


def _processor_seconds() -> float:
    """Over all threads, and `ptxas` too: the time that one core would take."""
    used = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(each.ru_utime + each.ru_stime for each in used)


if __name__ == "__main__":
    print(json.dumps(compile_for(sys.argv[1], list(map(Path, sys.argv[2:])))))
