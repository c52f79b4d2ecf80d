"""Checks of the processor, shared memory, disks and the output location."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from trainer import console, launcher, storage
from trainer.cache import cache_folder
from trainer.doctor.finding import Finding, failed, ok, warning
from trainer.doctor.machine import Machine
from trainer.errors import TrainerError
from trainer.machine import hardware

_DEFAULT_OUTPUT = "runs"
_SHARED_MEMORY_FOR_NCCL = 1 << 30
_DISK_FOR_BERT_BASE = 5 << 30  # Three checkpoints of 1.2 GiB, the model and its download.
_DISK_FOR_ANY_RUN = 200 << 20


def processor(machine: Machine) -> Iterator[Finding]:
    cores, ranks = hardware.usable_cores(machine.root), launcher.local_size()
    found = f"{console.count(cores, 'usable core')} of {hardware.processor_name()}"
    if ranks > cores and not _is_pinned():
        fix = f"They will take turns, which is slower than {console.count(cores, 'rank')}."
        yield warning("processor", f"{ranks} ranks share {found}", fix)
    else:
        yield ok("processor", found)


def _is_pinned() -> bool:
    """Whether the launcher gave this rank cores of its own, as a bare `mpirun` does."""
    try:
        return os.sched_getaffinity(0) < os.sched_getaffinity(os.getppid())
    except (AttributeError, OSError):
        return False


def unused_card(machine: Machine) -> Iterator[Finding]:
    """Warn if `--device auto` chose the CPU on a machine that has an NVIDIA card."""
    # A container sees its node's cards on the bus too.
    if machine.has_card_on_bus() and not (machine.in_container() or hardware.gpus_hidden()):
        fix = "Training would use the CPU. `trainer doctor --device gpu` says what is missing."
        yield warning("cards", "this machine has an NVIDIA card that cannot be used", fix)


def shared_memory(machine: Machine, for_nccl: bool) -> Iterator[Finding]:
    check, folder = "shared-memory", machine.root / "dev/shm"
    fix = (
        "Give the container more: `docker run --shm-size=2g`, or in Kubernetes an emptyDir with "
        "`medium: Memory` at /dev/shm, which `trainer submit` adds."
    )
    if not os.access(folder, os.W_OK):
        yield warning(check, "/dev/shm, which MPI and NCCL use, is missing or read-only", fix)
        return
    free = shutil.disk_usage(folder).free
    found = f"/dev/shm has {_size(free)} free"
    if for_nccl and free < _SHARED_MEMORY_FOR_NCCL:
        yield warning(check, f"{found}, and NCCL can fail with less than 1 GiB", fix)
    else:
        yield ok(check, found)


def disk(output: str | None) -> Iterator[Finding]:
    """Check the free space of each file system that a run writes to."""
    uses = {"TMPDIR": Path(tempfile.gettempdir())}
    try:
        uses["TRAINER_CACHE"] = cache_folder("")
        storage.check_writable(str(uses["TRAINER_CACHE"]))
    except TrainerError as error:
        yield failed("disk", "the cache is not writable", str(error))
    if launcher.rank() == 0 and not storage.is_remote(output or ""):
        folder = Path(os.path.abspath(os.path.expanduser(output or _DEFAULT_OUTPUT)))
        uses["--output"] = next(path for path in (folder, *folder.parents) if os.path.exists(path))
    disks: dict[int, list[str]] = {}
    for use, folder in uses.items():
        disks.setdefault(folder.stat().st_dev, []).append(use)
    for names in disks.values():
        free = shutil.disk_usage(uses[names[0]]).free
        found = f"{_size(free)} free for {', '.join(f'{name} ({uses[name]})' for name in names)}"
        fix = f"Free some space, or move {' and '.join(names)} to a larger disk."
        if free < _DISK_FOR_ANY_RUN and names != ["TMPDIR"]:
            yield failed("disk", f"only {found}", fix)
        elif free < _DISK_FOR_BERT_BASE:
            yield warning("disk", f"{found}; BERT-base needs about 5 GiB", fix)
        else:
            yield ok("disk", found)


def output_location(output: str | None) -> Iterator[Finding]:
    try:
        storage.check_writable(output or _DEFAULT_OUTPUT)
    except TrainerError as error:
        if output:
            yield failed("output", "--output is not writable", str(error))
        else:
            yield warning("output", "runs need --output here", str(error))
    else:
        yield ok("output", f"{output or _DEFAULT_OUTPUT} is writable")


def _size(count: int) -> str:
    return f"{count / 2**30:.1f} GiB" if count >= 2**30 else f"{count >> 20} MiB"
