"""Checks of TensorFlow's build, and of the CUDA libraries that it would load."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path

from trainer.doctor.cards import STUB_ERROR
from trainer.doctor.finding import Finding, dotted, failed, ok, warning
from trainer.doctor.machine import GPU_EXTRA, NCCL, Machine
from trainer.doctor.probe import DRIVER


def tensorflow(machine: Machine, device: str = "gpu") -> Iterator[Finding]:
    check, build, version = "tensorflow", machine.build, machine.tensorflow_version
    if build is None:
        yield failed(check, "TensorFlow is not installed", "Run: pip install 'tensorflow==2.22.*'")
    elif device == "cpu":
        yield ok(check, f"{version}")
    elif not build.for_cuda:
        fix = f"Run: pip uninstall tensorflow tensorflow-cpu && {GPU_EXTRA}"
        yield failed(check, f"TensorFlow {version} is built for the CPU only", fix)
    elif not build.cuda:
        found = f"TensorFlow {version} does not say which CUDA it needs, so that is not checked"
        yield warning(check, found, f"For the tested build, run: {GPU_EXTRA}")
    else:
        yield ok(check, f"{version}, built for CUDA {dotted(build.cuda)}")


def stubs(machine: Machine) -> Iterator[Finding]:
    """Check that no CUDA stub library, whose every function fails, shadows a real one."""
    loaded = [v["path"] for v in machine.cuda.values() if isinstance(v, dict) and "path" in v]
    in_use = [path for path in loaded if "stubs" in Path(path).resolve().parts]
    if machine.cuda.get("init") == STUB_ERROR:
        in_use = [machine.cuda[DRIVER]["path"]]
    listed = [folder for folder in machine.library_path if Path(folder).name == "stubs"]
    if in_use:
        fix = f"Take {Path(in_use[0]).parent} off LD_LIBRARY_PATH, or delete that file."
        yield failed("stubs", f"{in_use[0]} is a stub, loaded in place of the real library", fix)
    elif listed:
        found = f"LD_LIBRARY_PATH has {listed[0]}, whose stubs can hide real libraries"
        yield warning("stubs", found, "Take that folder off it.")
    else:
        yield ok("stubs", "none is loaded")


def cuda(machine: Machine) -> Iterator[Finding]:
    build = machine.build
    if not (build and "cudart" in build.libraries):
        return
    needed = [name for short, name in build.libraries.items() if short != "cudnn"]
    if missing := [name for name in needed if "error" in machine.cuda.get(name, {})]:
        yield failed("cuda", _not_loaded(machine, missing), f"Run: {GPU_EXTRA}")
    elif version := machine.version_of(runtime := build.libraries["cudart"]):
        if version < build.cuda:
            yield warning("cuda", *_too_old(machine, "CUDA", runtime, build.cuda))
        else:
            yield ok("cuda", _loaded(machine, runtime))


def cudnn(machine: Machine) -> Iterator[Finding]:
    build = machine.build
    if not (build and (name := build.libraries.get("cudnn")) and (facts := machine.cuda.get(name))):
        return
    if "error" in facts:
        yield failed("cudnn", _not_loaded(machine, [name]), f"Run: {GPU_EXTRA}")
    elif machine.version_of(name) < build.cudnn:
        yield failed("cudnn", *_too_old(machine, "cuDNN", name, build.cudnn))
    elif build.cuda and facts["cuda"][0] not in (0, build.cuda[0]):
        # The wheels for each CUDA share one folder, so installing PyTorch can replace this one.
        found = f"cuDNN {_loaded(machine, name)} is for CUDA {facts['cuda'][0]}"
        fix = f"Run: pip install --force-reinstall --no-deps nvidia-cudnn-cu{build.cuda[0]}"
        yield warning("cudnn", f"{found}, and TensorFlow for CUDA {build.cuda[0]}", fix)
    else:
        yield ok("cudnn", _loaded(machine, name))


def nccl(machine: Machine) -> Iterator[Finding]:
    """Check NCCL's version. It only warns, since a single GPU needs no NCCL."""
    if not (machine.build and (facts := machine.cuda.get(NCCL))):
        return
    if "error" in facts:
        fix = f"Several GPUs need it to exchange gradients quickly. Run: {GPU_EXTRA}"
        yield warning("nccl", _not_loaded(machine, [NCCL]), fix)
    elif machine.version_of(NCCL) < machine.build.nccl:
        yield warning("nccl", *_too_old(machine, "NCCL", NCCL, machine.build.nccl))
    else:
        yield ok("nccl", _loaded(machine, NCCL))


def _loaded(machine: Machine, name: str) -> str:
    return f"{dotted(machine.version_of(name))} in {os.path.dirname(machine.cuda[name]['path'])}"


def _not_loaded(machine: Machine, names: list[str]) -> str:
    return f"TensorFlow cannot load {', '.join(names)} ({machine.cuda[names[0]]['error']})"


def _too_old(machine: Machine, title: str, name: str, built: tuple[int, ...]) -> tuple[str, str]:
    found = f"{title} {_loaded(machine, name)} is older than TensorFlow's {dotted(built)}"
    folder = Path(machine.cuda[name]["path"]).parent
    if folder in map(Path, machine.library_path) and any(machine.wheels.glob(f"*/lib/{name}")):
        return found, f"Take {folder} off LD_LIBRARY_PATH: it hides the copy that pip installed."
    return found, f"Run: {GPU_EXTRA}"
