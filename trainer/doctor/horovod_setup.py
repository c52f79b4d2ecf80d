"""Checks of Horovod's build and of its launcher."""

from __future__ import annotations

import json
import os
import re
import shutil
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path

from trainer import launcher
from trainer.doctor import child
from trainer.doctor.finding import Finding, failed, ok, warning
from trainer.doctor.machine import Machine, package_folder
from trainer.machine import packages

_BUILD = "Run: trainer install-horovod"


def build(machine: Machine, device: str) -> Iterator[Finding]:
    folder, tensorflow = package_folder("horovod"), machine.tensorflow_version
    if folder is None:
        yield warning("horovod", "Horovod is not installed, so only one process can train", _BUILD)
        return
    name = f"Horovod {(packages.version('horovod') or '').partition('+')[0]}".strip()
    built_for = _built_for(folder)
    if built_for != tensorflow:
        found = f"{name} was built for TensorFlow {built_for}, and {tensorflow} is installed"
        bare = f"{name} was built without TensorFlow"
        yield failed("horovod", found if built_for else bare, _BUILD)
    elif problem := _load(machine):
        yield problem
    elif device == "gpu" and not _has_nccl(folder):
        found = f"{name} was built without NCCL, so GPUs exchange gradients through host memory"
        yield warning("horovod", found, f"{_BUILD} --nccl")
    else:
        yield ok("horovod", f"{name}, built for this TensorFlow{' with NCCL' * _has_nccl(folder)}")


def _built_for(folder: Path) -> str | None:
    try:
        return json.loads((folder / "metadata.json").read_text()).get("tensorflow")
    except (OSError, ValueError):
        return None


def _has_nccl(folder: Path) -> bool:
    return any(b"ncclAllReduce" in file.read_bytes() for file in folder.glob("tensorflow/mpi_lib*"))


def _load(machine: Machine) -> Finding | None:
    if launcher.launched_size():
        return None  # The ranks are about to meet, which fails if it does not load.
    outcome = child.run([sys.executable, "-c", "import horovod.tensorflow"], machine.patience)
    if outcome.status == 0:
        return None
    fix = f"{_BUILD} --rebuild"
    if lost := re.search(r"(lib\S+): cannot open shared object", outcome.last_line()):
        fix = f"Add the folder of {lost[1]} to LD_LIBRARY_PATH, or build again. {fix}"
    cause = outcome.last_line() if outcome.status == 1 else f"it {outcome.ending()}"
    return failed("horovod", f"Horovod does not load: {cause}", fix)


def horovodrun() -> Iterator[Finding]:
    """Check that the `horovodrun` and `python` on PATH belong to this environment."""
    check, scripts = "horovodrun", Path(sysconfig.get_path("scripts"))
    fix = f"Activate this environment, or put {scripts} first on PATH."
    program, python = shutil.which("horovodrun"), shutil.which("python")
    if program and (other := _other_environment(_interpreter(program))):
        yield failed(check, f"{program} belongs to another environment, {other}", fix)
    elif launcher.launched_size() or package_folder("horovod") is None:
        return
    elif program is None:
        yield warning(check, "horovodrun is not on PATH", fix)
    elif other := _other_environment(python):
        yield warning(check, f"it would start the `python` of another environment, {other}", fix)
    else:
        yield ok(check, program)


def _interpreter(script: str) -> str | None:
    """The Python that a script installed by pip runs, from its first lines."""
    with open(script, errors="replace") as file:
        found = re.search(r"""(?:#!|exec' "?)(/[^\n"]*/python[\d.]*)""", file.read(1000))
    return found[1] if found else None


def _other_environment(python: str | None) -> str | None:
    """The prefix of an interpreter, if it is not ours. Asking it sees through shims and links."""
    if python is None or not re.fullmatch(r"python[\d.]*", os.path.basename(python)):
        return None
    outcome = child.run([python, "-c", "import sys; print(sys.prefix)"], 60)
    prefix = outcome.output.strip() if outcome.status == 0 else str(Path(python).parent.parent)
    return None if Path(prefix).resolve() == Path(sys.prefix).resolve() else prefix
