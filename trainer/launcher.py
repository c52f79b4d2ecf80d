"""What horovodrun, mpirun or srun has told this process, read without loading Horovod."""

from __future__ import annotations

import functools
import os
import re
from pathlib import Path
from typing import TextIO

_LAUNCHERS = {"horovodrun", "mpirun", "mpiexec", "orterun", "prterun"}
_VARIABLES = ("HOROVOD_", "OMPI_", "OPAL_", "ORTE_", "PMI_", "PMIX_", "MPI_LOCAL", "SLURM_")


def launched_size() -> int | None:
    """The number of ranks that were started, or None when this process was started by itself."""
    return _own_launcher_size() or _slurm_tasks() or _number("PMI_SIZE")


def rank() -> int:
    return _number("HOROVOD_RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", *_slurm("SLURM_PROCID")) or 0


def local_rank() -> int:
    names = ("HOROVOD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID")
    return _number(*names, *_slurm("SLURM_LOCALID")) or 0


def local_size() -> int:
    told = _number("HOROVOD_LOCAL_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS")
    return told or (_slurm_tasks_on_this_node() if _slurm_tasks() else 1)


def environment_for_child() -> dict[str, str]:
    """Without the launchers' variables, with which a child would take itself for a rank."""
    return {name: value for name, value in os.environ.items() if not name.startswith(_VARIABLES)}


def obstacle() -> str | None:
    """Why the processes that were started could not train together, and what to run instead."""
    if os.environ.get("HOROVOD_ELASTIC") == "1":
        return (
            "the trainer does not run under Horovod's elastic launcher. Remove --min-np and "
            "--host-discovery-script: a run resumes on any number of ranks. On Kubernetes, "
            "`trainer submit --min-workers N` makes a job that shrinks and grows by itself."
        )
    if _own_launcher_size():
        return None
    has_pmix = "PMIX_RANK" in os.environ
    if (tasks := _slurm_tasks()) and not has_pmix:
        return (
            f"srun started {tasks} tasks without PMIx, so each would train alone. Use `srun "
            "--mpi=pmix python -m trainer …`, as jobs/train.sbatch does. If `srun --mpi=list` has "
            "no pmix, put `mpirun` in srun's place."
        )
    if has_pmix and not (tasks or _number("SLURM_STEP_NUM_TASKS", "PMI_SIZE")):
        return (
            "a PMIx launcher started this process without saying how many others there are, so "
            "each would train alone. Use `mpirun -np N python -m trainer …`, or horovodrun."
        )
    return None


def _number(*names: str) -> int | None:
    """The value of the first of these variables that is set."""
    values = (os.environ.get(name, "") for name in names)
    return next((int(value) for value in values if value.isdigit()), None)


def _own_launcher_size() -> int | None:
    """The size from horovodrun or mpirun, which counts even inside a Slurm job."""
    return _number("HOROVOD_SIZE", "OMPI_COMM_WORLD_SIZE")


def _slurm_tasks() -> int | None:
    """How many tasks srun started, if several. What is typed into `srun --pty` runs only once."""
    # A batch script has SLURM_NTASKS too, though it runs once, as task 0 and outside any step.
    in_step = _number("SLURM_PROCID") or "SLURM_STEP_ID" in os.environ
    tasks = _number("SLURM_STEP_NUM_TASKS", *(["SLURM_NTASKS"] if in_step else [])) or 1
    return tasks if tasks > 1 and "SLURM_PTY_PORT" not in os.environ else None


def _slurm(name: str) -> list[str]:
    """The name of one of Slurm's variables, if they describe this process."""
    return [name] if _slurm_tasks() else []


def _slurm_tasks_on_this_node() -> int:
    """This node's entry in Slurm's list of task counts, which reads like `4(x3),2`."""
    runs = re.findall(r"(\d+)(?:\(x(\d+)\))?", os.environ.get("SLURM_STEP_TASKS_PER_NODE", ""))
    counts = [int(tasks) for tasks, repeats in runs for _ in range(int(repeats or 1))]
    return next(iter(counts[_number("SLURM_NODEID") or 0 :]), 1)


@functools.cache
def terminal() -> TextIO | None:
    """The launcher's terminal, if it has one and is on this machine.

    Ranks write to pipes, and the launcher puts a prefix before each piece of their output, which
    would garble a progress bar.
    """
    return _stream(2, terminal_only=True)


def standard_output() -> TextIO | None:
    """The launcher's standard output, where JSON can go without a prefix on each line."""
    return _stream(1, terminal_only=False)


def _stream(descriptor: int, terminal_only: bool) -> TextIO | None:
    if launched_size() is None:
        return None
    try:
        process = Path("/proc", str(os.getppid()))
        while True:
            words = (process / "cmdline").read_text(errors="replace").split("\0")
            if _LAUNCHERS & {os.path.basename(word) for word in words[:2]}:
                break
            parent = (process / "stat").read_text(errors="replace").rpartition(")")[2].split()[1]
            process = Path("/proc", parent)
        link = process / "fd" / str(descriptor)
        is_terminal = os.readlink(link).startswith(("/dev/pts/", "/dev/tty"))
        if "--output-filename" in words or (terminal_only and not is_terminal):
            return None
        if descriptor == 1 and link.is_file() and link.samefile(process / "fd/2"):
            return None  # With `> log 2>&1`, the launcher would write over what is appended.
        flags = os.O_WRONLY | os.O_APPEND | os.O_NOCTTY
        return open(os.open(link, flags), "w", encoding="utf-8", errors="replace")
    except OSError:
        return None
