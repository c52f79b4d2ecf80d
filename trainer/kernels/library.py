"""Finds the built kernels for this TensorFlow and this processor."""

from __future__ import annotations

import functools
import hashlib
import platform
import sys
from pathlib import Path
from typing import NamedTuple

from trainer.machine import hardware, packages

SOURCES = Path(__file__).parent
INSTALLED = "trainer_kernels"  # a folder in site-packages


class InstructionSet(NamedTuple):
    name: str
    features: tuple[str, ...]  # as both Linux and the compiler spell them

    def library_in(self, folder: Path) -> Path:
        return folder / f"{self.name.lower()}.so"


_X86 = (
    InstructionSet("AVX-512", ("avx512f", "avx512bw", "avx512dq", "avx512vl", "fma")),
    InstructionSet("AVX2", ("avx2", "fma")),
)
IS_X86 = platform.machine() == "x86_64"
INSTRUCTION_SETS = (*(_X86 if IS_X86 else ()), InstructionSet("generic", ()))  # best first


def usable() -> list[InstructionSet]:
    """Those that this processor has, best first."""
    features = hardware.processor_features()
    return [each for each in INSTRUCTION_SETS if features.issuperset(each.features)]


@functools.cache
def tag() -> str:
    """A hash of all that a build depends on, so that a stale one is never loaded."""
    digest = hashlib.sha256(f"{packages.tensorflow_release()} {platform.machine()}".encode())
    for path in sorted([*SOURCES.glob("*.cc"), *SOURCES.glob("*.h"), SOURCES / "build.py"]):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:12]


def installed() -> Path | None:
    """The folder with a library for each instruction set."""
    folders = (Path(entry, INSTALLED, tag()) for entry in sys.path if entry)
    return next(filter(_is_complete, folders), None)


def _is_complete(folder: Path) -> bool:
    return all(each.library_in(folder).exists() for each in INSTRUCTION_SETS)


def best() -> Path | None:
    folder = installed()
    return folder and usable()[0].library_in(folder)
