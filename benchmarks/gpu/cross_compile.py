"""Compiles programs and kernels for an absent card, with TensorFlow's own XLA and with `ptxas`.

XLA gets the flags of a real run, but cannot time its choices, as it does on a card.
"""

from __future__ import annotations

import functools
import os
import re
import resource
import subprocess
import sys
import tempfile
import zlib
from pathlib import Path
from typing import NamedTuple

from benchmarks.gpu import lowering
from benchmarks.gpu.cards import Card
from trainer.cache import cache_folder
from trainer.kernels.gpu.ptx import Ptx
from trainer.machine import packages, xla_flags
from trainer.machine.quiet import tf
from trainer.nn.compiled.program import Program

_SOURCE = Path(__file__).with_suffix(".cc")
_FREE = {"parameter", "constant", "bitcast", "get-tuple-element", "tuple"}
_INSTRUCTION = re.compile(r"\s*(?:ROOT )?%\S+ = (?:\(.*?\)|\S+) ([\w-]+)\(")


class Compiled(NamedTuple):
    kernels: int
    bytes: int  # of its arguments, results and temporaries


class Assembled(NamedTuple):
    registers: int
    spilled_bytes: int


class Compiler:
    """`cuda` is a folder with `bin/ptxas` and `nvvm/libdevice`."""

    def __init__(self, cuda: Path) -> None:
        self._cuda = cuda
        self._tool = _tool()
        self._found: dict[tuple[str, Card], Compiled] = {}

    def compile(self, program: Program, card: Card) -> Compiled:
        if (program.name, card) not in self._found:
            with tempfile.TemporaryDirectory() as folder:
                module, target = Path(folder, "module"), Path(folder, "card")
                module.write_bytes(lowering.hlo(program))
                target.write_text(card.target_config())
                flags = (
                    f"{xla_flags.GPU_FLAGS} --xla_gpu_autotune_level=0 "
                    f"--xla_gpu_target_config_filename={target} "
                    f"--xla_gpu_cuda_data_dir={self._cuda}"
                )
                said = _run(self._tool, module, program.updates, XLA_FLAGS=flags).stdout
            size, _, text = said.partition("\n")
            self._found[program.name, card] = Compiled(count_kernels(text), int(size))
        return self._found[program.name, card]

    def assemble(self, ptx: Ptx) -> Assembled:
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "kernel.ptx").write_text(ptx.text)
            (target,) = re.findall(r"\.target (\w+)", ptx.text)
            files = Path(folder, "kernel.ptx"), "-o", Path(folder, "kernel.cubin")
            said = _run(self._cuda / "bin/ptxas", "-v", f"--gpu-name={target}", *files).stderr
        registers, spilled = (re.findall(rf"(\d+) {x}", said) for x in ("registers", "bytes spill"))
        assert spilled, said
        return Assembled(int(registers[0]), sum(map(int, spilled)))


def count_kernels(hlo: str) -> int:
    """In optimised HLO text."""
    entry = hlo.partition("\nENTRY ")[2].splitlines()[1:]
    opcodes = [found[1] for line in entry if (found := _INSTRUCTION.match(line))]
    if loops := {"while", "conditional", "call"}.intersection(opcodes):
        raise ValueError(f"the program has a {loops.pop()}, so its kernels cannot be counted")
    return sum(opcode not in _FREE for opcode in opcodes)


def processor_seconds() -> float:
    """Over all threads and child processes: the time that one core would have taken."""
    used = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(each.ru_utime + each.ru_stime for each in used)


@functools.cache
def _tool() -> Path:
    home = Path(tf.__file__).parent
    linked_to = f"{packages.tensorflow_release()}-{zlib.crc32(bytes(home)):x}"
    tool = cache_folder("gpu-check") / f"cross_compile-{linked_to}"
    if not tool.exists() or tool.stat().st_mtime < _SOURCE.stat().st_mtime:
        flags = [*tf.sysconfig.get_compile_flags(), *tf.sysconfig.get_link_flags()]
        flags += [f"-I{home}/include/external/{x}" for x in ("highwayhash", "farmhash_archive/src")]
        given = "-w", "-DNDEBUG", f"-Wl,-rpath,{home}", "-o", tool
        _run(os.environ.get("CXX", "c++"), _SOURCE, *flags, *given)
    return tool


def _run(*command: object, **variables: str) -> subprocess.CompletedProcess[str]:
    words, environment = list(map(str, command)), os.environ | variables
    done = subprocess.run(words, env=environment, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(f"{words[0]} failed with status {done.returncode}:\n{done.stderr[-3000:]}")
    return done
