"""Compiles the kernels for each instruction set, and installs them beside TensorFlow."""

from __future__ import annotations

import os
import shutil
import site
import subprocess
import sysconfig
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path

from trainer import console
from trainer.cache import cache_folder
from trainer.errors import TrainerError
from trainer.kernels import library
from trainer.kernels.library import INSTRUCTION_SETS, SOURCES, InstructionSet
from trainer.machine import hardware

_FLAGS = ("-std=c++17", "-fPIC", "-DNDEBUG", "-fno-math-errno", "-fvisibility-inlines-hidden")
# These are compiled for each instruction set.
_KERNELS = {"attention": (), "norm": (), "gelu": (), "adam": ("-ffp-contract=off",)}


def install(rebuild: bool = False) -> None:
    names = ", ".join(each.name for each in INSTRUCTION_SETS)
    if library.installed() and not rebuild:
        console.say(f"The fused CPU kernels ({names}) are installed.")
        return
    cached = cache_folder("kernels") / library.tag()
    if rebuild or not cached.is_dir():
        console.say("Building the fused CPU kernels. This takes about a minute, once.")
        with tempfile.TemporaryDirectory(dir=cached.parent) as work:
            build(Path(work))
            _place(Path(work), cached)
    packages = sysconfig.get_path("platlib")
    if not os.access(packages, os.W_OK):
        packages = site.getusersitepackages()
    _place(cached, Path(packages, library.INSTALLED, library.tag()))
    console.say(f"Installed the fused CPU kernels ({names}).")


def build(
    folder: Path, sets: Sequence[InstructionSet] = INSTRUCTION_SETS, flags: Sequence[str] = ()
) -> None:
    """Leave a library for each of `sets` in `folder`. `flags` are added for the kernels."""
    spec = find_spec("tensorflow")
    assert spec is not None
    tensorflow = Path(str(spec.origin)).parent
    headers = tensorflow / "include"
    shared = {"tensorflow": ["-O1", "-w", "-DEIGEN_MAX_ALIGN_BYTES=64", f"-I{headers}"]}
    if library.IS_X86:
        shared["matmul"] = ["-O1", *(f"-I{path}" for path in headers.glob("*/onednn*/include"))]

    def compiled(name: str, output: str, own: Sequence[str]) -> Path:
        _compiler("-c", SOURCES / f"{name}.cc", "-o", folder / f"{output}.o", *_FLAGS, *own)
        return folder / f"{output}.o"

    with ThreadPoolExecutor(min(hardware.usable_cores(), 8)) as pool:
        common = [pool.submit(compiled, name, name, own) for name, own in shared.items()]
        objects = {}
        for each in sets:
            target = ["-O3", *(f"-m{feature}" for feature in each.features), *flags]
            objects[each] = [
                pool.submit(compiled, name, f"{name}-{each.name}", [*target, *own])
                for name, own in _KERNELS.items()
            ]
    for each, own_objects in objects.items():
        paths = [made.result() for made in (*common, *own_objects)]
        # TensorFlow is loaded first, so its library is found by name wherever it is installed.
        linked = f"-L{tensorflow}", "-l:libtensorflow_framework.so.2"
        _compiler("-shared", "-o", each.library_in(folder), *paths, *linked, *flags)


def _compiler(*arguments: str | Path) -> None:
    command = [os.environ.get("CXX", "c++"), *map(str, arguments)]
    try:
        done = subprocess.run(command, capture_output=True, text=True, check=False)
    except OSError as error:
        raise TrainerError(
            f"cannot run the C++ compiler `{command[0]}`: {error.strerror}"
        ) from None
    if done.returncode:
        lines = done.stderr.splitlines()
        telling = [line for line in lines if "error" in line][:8] or lines[-8:]
        raise TrainerError("\n".join([f"`{command[0]}` failed:", *telling]))


def _place(source: Path, folder: Path) -> None:
    """Copy the libraries so that `folder` is either whole or absent."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    partial = folder.with_name(f"{folder.name}.{os.getpid()}")
    shutil.copytree(source, partial, ignore=shutil.ignore_patterns("*.o"))
    partial.chmod(0o755)
    shutil.rmtree(folder, ignore_errors=True)
    partial.rename(folder)
