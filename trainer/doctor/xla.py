"""Find `ptxas` and `libdevice`, and point XLA at them. Without them a GPU job can hang silently."""

from __future__ import annotations

import hashlib
import os
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from trainer.cache import cache_folder
from trainer.doctor import child
from trainer.doctor.finding import Finding, dotted, failed, ok, warning
from trainer.doctor.machine import Machine
from trainer.doctor.probe import DRIVER
from trainer.machine import xla_flags

_FLAG = "--xla_gpu_cuda_data_dir"
_GIVEN = re.compile(rf"""{_FLAG}=(?:"([^"]*)"|'([^']*)'|(\S*))""")
_PTXAS = "bin/ptxas"
_LIBDEVICE = "nvvm/libdevice/libdevice.10.bc"
_LIBDEVICE_ELSEWHERE = ("lib/libdevice.10.bc", "libdevice/libdevice.10.bc")  # conda, Debian
_OLDEST, _FAULTY = (11, 8), (12, 3, 103)  # XLA passes over these.


def prepare(machine: Machine) -> Iterator[Finding]:
    """Check both files, and if both are found set XLA_FLAGS for this process and its children."""
    flags = xla_flags.read("XLA_FLAGS")
    given = next((Path("".join(parts)) for parts in reversed(_GIVEN.findall(flags))), None)
    homes = _homes(machine, given)
    ptxas, finding = _choose_ptxas(machine, homes)
    yield finding

    nearest = [given] if given else []
    nearest += [ptxas.parent.parent, ptxas.resolve().parent.parent] if ptxas else []
    names = (_LIBDEVICE, *_LIBDEVICE_ELSEWHERE)
    places = (home / name for home in (*nearest, *homes) for name in names)
    libdevice = next((place for place in places if os.path.isfile(place)), None)
    if libdevice is None:
        found = "libdevice.10.bc, which XLA needs to compile for a GPU, was not found"
        yield failed("libdevice", found, _install(machine))
    elif given and not libdevice.is_relative_to(given):
        found = f"XLA_FLAGS names {given}, which has no libdevice, so {libdevice} is used"
        yield warning("libdevice", found, f"Remove {_FLAG} from XLA_FLAGS.")
    else:
        yield ok("libdevice", str(libdevice))

    if ptxas and libdevice:
        folder = str(_folder_with(ptxas.absolute(), libdevice.absolute()))
        value = f'"{folder}"' if re.search(r"\s", folder) else folder
        os.environ["XLA_FLAGS"] = f"{_GIVEN.sub('', flags).strip()} {_FLAG}={value}".strip()


def _homes(machine: Machine, given: Path | None) -> list[Path]:
    """Folders that may hold a CUDA toolkit, best first. pip's is the one made for TensorFlow."""
    named = (os.environ.get(name) for name in ("CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX"))
    usual = ("usr/local/cuda", "opt/cuda", "usr/lib/cuda", "usr/lib/nvidia-cuda-toolkit")
    homes = [given, machine.wheels / "cuda_nvcc", *named, sys.prefix]
    homes += [machine.root / name for name in usual]
    homes += sorted(machine.root.glob("usr/local/cuda-*"), reverse=True)
    return [Path(home) for home in homes if home]


def _choose_ptxas(machine: Machine, homes: list[Path]) -> tuple[Path | None, Finding]:
    places = [home / _PTXAS for home in homes] + [Path(p, "ptxas") for p in os.get_exec_path()]
    judged = []
    for path in dict.fromkeys(place for place in places if os.path.isfile(place)):
        judged.append((path, _judge(machine, path)))
        if judged[-1][1].status == "ok":
            return judged[-1]
    if usable := [pair for pair in judged if pair[1].status == "warning"]:
        return usable[0]
    found = "ptxas, which XLA needs to compile for a GPU, was not found"
    return None, judged[0][1] if judged else failed("ptxas", found, _install(machine))


def _judge(machine: Machine, path: Path) -> Finding:
    fix = _install(machine)
    answer = child.run([path, "--version"], machine.patience)
    numbers = re.search(r"\bV(\d+)\.(\d+)\.(\d+)", answer.output)
    if answer.status != 0 or not numbers:
        return failed("ptxas", f"{path} does not run: {answer.last_line() or answer.ending()}", fix)
    version, driver = tuple(map(int, numbers.groups())), machine.version_of(DRIVER)
    found = f"{path} ({dotted(version)})"
    if version < _OLDEST or version == _FAULTY:
        return failed("ptxas", f"XLA refuses the version of {found}", fix)
    if (0,) < driver[:1] < version[:1]:
        return failed("ptxas", f"{found} is too new for a driver for CUDA {dotted(driver)}", fix)
    for card in sorted({"sm_{}{}".format(*device["capability"]) for device in machine.devices}):
        if child.run([path, "--gpu-name", card, "--version"], machine.patience).status != 0:
            return warning("ptxas", f"{found} cannot compile for this card ({card})", fix)
    return ok("ptxas", found)


def _install(machine: Machine) -> str:
    major = machine.build.cuda[0] if machine.build and machine.build.cuda else 12
    return (
        f"Run `pip install --upgrade nvidia-cuda-nvcc-cu{major}`, "
        f"or set CUDA_HOME to a CUDA {major} toolkit."
    )


def _folder_with(ptxas: Path, libdevice: Path) -> Path:
    """XLA takes one folder. Where the two files lie apart, make one of links."""
    home = ptxas.parent.parent
    if (ptxas, libdevice) == (home / _PTXAS, home / _LIBDEVICE):
        return home
    name = hashlib.sha256(os.fsencode(f"{ptxas}:{libdevice}")).hexdigest()[:16]
    for place, target in ((_PTXAS, ptxas), (_LIBDEVICE, libdevice)):
        folder, file = os.path.split(place)
        with suppress(FileExistsError):  # Another rank, or an earlier run, made it.
            (cache_folder(f"cuda/{name}/{folder}") / file).symlink_to(target)
    return cache_folder(f"cuda/{name}").absolute()
