"""Compiles kernels to PTX. That needs no card.

Triton works in a child process, which keeps its LLVM apart from TensorFlow's and its memory out of
the run's. It caches its results on disk.
"""

from __future__ import annotations

import importlib
import os
import pickle
import re
import subprocess
import sys
from collections.abc import Iterable
from typing import Any, NamedTuple

from trainer.cache import cache_folder
from trainer.errors import TrainerError

_TYPES = {"bfloat16": "bf16", "float16": "fp16", "float32": "fp32", "int8": "i8", "int32": "i32"}


class Kernel(NamedTuple):
    """All that a compilation depends on, but for the card."""

    name: str  # as "module.function"
    pointers: tuple[tuple[str, str], ...]  # those that are given, with their dtypes
    constants: tuple[tuple[str, Any], ...]
    warps: int
    stages: int

    def function(self) -> Any:
        module, name = self.name.split(".")
        return getattr(importlib.import_module(f"trainer.kernels.gpu.{module}"), name)


class Ptx(NamedTuple):
    entry: str
    text: str
    shared_bytes: int


_compiled: dict[tuple[Kernel, int], Ptx] = {}


def compiled(kernels: Iterable[Kernel], capability: int) -> dict[Kernel, Ptx]:
    """For a compute capability such as 90."""
    wanted = [(kernel, capability) for kernel in dict.fromkeys(kernels)]
    if new := [each for each in wanted if each not in _compiled]:
        done = subprocess.run(
            [sys.executable, "-c", f"from {__name__} import _serve; _serve()"],
            input=pickle.dumps(new),
            capture_output=True,
            env=os.environ
            | {"TRITON_CACHE_DIR": str(cache_folder("triton")), "TRITON_INTERPRET": "0"},
            check=False,
        )
        if done.returncode:
            said = done.stderr.decode(errors="replace").strip()[-600:]
            raise TrainerError(
                f"Triton could not compile the GPU kernels. Use --kernels plain. It said:\n{said}"
            )
        _compiled.update(zip(new, pickle.loads(done.stdout), strict=True))
    return {kernel: _compiled[kernel, capability] for kernel, _ in wanted}


def _serve() -> None:
    results, sys.stdout = sys.stdout.buffer, sys.stderr
    pickle.dump([_compile(*each) for each in pickle.load(sys.stdin.buffer)], results)


def _compile(kernel: Kernel, capability: int) -> Ptx:
    import triton
    from triton.backends.compiler import GPUTarget

    function, pointers = kernel.function(), dict(kernel.pointers)
    names = function.arg_names
    assert [name for name in names if name in pointers] == list(pointers), "XLA passes by place"
    signature = {x: f"*{_TYPES[pointers[x]]}" if x in pointers else "constexpr" for x in names}
    constants = dict.fromkeys(name for name in names if name not in pointers)
    aligned = {(names.index(name),): [["tt.divisibility", 16]] for name in pointers}
    done = triton.compile(
        triton.compiler.ASTSource(function, signature, constants | dict(kernel.constants), aligned),
        GPUTarget("cuda", capability, 32),
        {"num_warps": kernel.warps, "num_stages": kernel.stages},
    )
    text = done.asm["ptx"].split("\t.file")[0]  # Debug sections follow.
    text = re.sub(r"^\s*\.loc\s.*$|//.*$", "", text, flags=re.MULTILINE)
    for spare in len(pointers), len(pointers) + 1:  # Triton adds two scratch pointers.
        text = re.sub(rf",\s*\.param [^,()]*_param_{spare}\b", "", text)
    assert len(set(re.findall(r"_param_\d+", text))) == len(pointers)
    entry = kernel.name.replace(".", "_")  # A profile then tells the kernels apart.
    text = re.sub(rf"\b{done.metadata.name}(?=\(|_param_)", entry, text)
    return Ptx(entry, re.sub(r"\s*\n\s*", "\n", text).replace("\t", " "), done.metadata.shared)
