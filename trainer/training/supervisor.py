"""Run a command in child processes, for the Python interface and `trainer sweep`. No TensorFlow.

The two sides share a temporary folder; `trainer.cli.supervised` is the child's side. The ranks
save and stop when this process lets go of a lock there, which also happens if it is killed.
A signal to the launcher would not do, since that kills its ranks before they have saved.
"""

from __future__ import annotations

import fcntl
import importlib.util
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TextIO

import psutil

from trainer import console, launcher
from trainer.doctor.child import Outcome
from trainer.errors import TrainerError, UsageError
from trainer.training import fork_server

REQUEST, LOCK, LOG, ERROR, OUTPUT = "request.json", "lock", "log", "error", "output"
SERVE = "--serve"  # in place of the folder, for a fork server
_STRAY = "stray"  # what the launcher prints, and Python before the child's side has started
_POLL_SECONDS = 0.1
_PYTHON = (sys.executable, "-P", "-m")  # horovodrun itself may not be on a notebook's PATH.
_CHILD = (*_PYTHON, "trainer.cli.supervised")
# What a fork server imports. None of it starts a device, or imports an installed task, whose code
# may change between two calls.
_IMPORTS = ("trainer.inference.predictor", "trainer.distributed.start", "trainer.report.scores")
_TRAINING_IMPORTS = (
    "sklearn.feature_extraction.text",
    "sklearn.svm",
    "jinja2",
    "huggingface_hub.hf_api",
)
Status = Callable[[float], int | None]  # the exit status, if there is one within so many seconds


def train(given: Mapping[str, Any], ranks: int = 1) -> str:
    """The path of the run folder."""
    return run("train", given, ranks)


def run(
    command: str, given: Mapping[str, Any], ranks: int, aliases: Mapping[str, Path] | None = None
) -> Any:
    """Show the command's messages here, and return what its `execute` makes of these settings.

    `aliases` are files that the settings call by another name. An exception in this thread, such
    as KeyboardInterrupt, is raised once the run has saved; a second one ends the run at once.
    """
    check_ranks(ranks)
    with tempfile.TemporaryDirectory(prefix="trainer-") as name:
        folder = Path(name)
        files = {alias: str(file) for alias, file in (aliases or {}).items()}
        request = {"command": command, "given": dict(given), "aliases": files, "bar": _can_redraw()}
        (folder / REQUEST).write_text(json.dumps(request))
        status = _supervise(command, ranks, folder)
        if status == 0 and (folder / OUTPUT).exists():
            return json.loads((folder / OUTPUT).read_bytes())
        if message := _text(folder / ERROR):
            raise (UsageError if status == UsageError.exit_code else TrainerError)(message)
        _show(_text(folder / _STRAY))
    what, fix = command, ""
    if command == "train":
        what, fix = "training", ": lower --token-cap. Run the same again to resume"
    raise TrainerError(
        f"the {what} process {Outcome(status, '', '').ending()}. If nothing above says why, it "
        f"may have run out of memory{fix}."
    )


def check_ranks(ranks: int) -> None:
    if ranks > 1 and not importlib.util.find_spec("horovod"):
        raise UsageError(
            f"{ranks} ranks need Horovod, which is not installed. Run `trainer install-horovod` "
            "in this environment, or use one rank."
        )


def _environment() -> dict[str, str]:
    inherited = launcher.environment_for_child() if launcher.launched_size() else os.environ
    columns, lines = shutil.get_terminal_size((110, 24))  # for the bar
    path = os.pathsep.join(os.path.abspath(entry) for entry in sys.path)
    return {**inherited, "PYTHONPATH": path, "COLUMNS": str(columns), "LINES": str(lines)}


def _can_redraw() -> bool:
    """Whether messages go to a terminal or a notebook, where a bar can be drawn over itself."""
    return sys.stderr.isatty() or type(sys.stderr).__module__.startswith("ipykernel.")


def _supervise(command: str, ranks: int, folder: Path) -> int:
    with (
        (folder / LOCK).open("w") as lock,
        (folder / LOG).open("w+", encoding="utf-8", errors="replace", newline="") as log,
    ):
        fcntl.flock(lock, fcntl.LOCK_EX)
        with _launched(ranks, folder) if ranks > 1 else _forked(command, folder) as status:
            try:
                return _follow(status, log)
            except BaseException:
                fcntl.flock(lock, fcntl.LOCK_UN)
                _follow(status, log)
                if message := _text(folder / ERROR):
                    console.say(message, any_rank=True)
                raise


@contextmanager
def _forked(command: str, folder: Path) -> Iterator[Status]:
    imports = _IMPORTS + _TRAINING_IMPORTS * (command == "train")
    with fork_server.borrowed([*_CHILD, SERVE], _environment(), folder / _STRAY) as server:
        try:
            server.fork(str(folder), folder / _STRAY, imports)
            yield server.status
        except BaseException:
            _kill(server.process)
            server.close()
            raise


@contextmanager
def _launched(ranks: int, folder: Path) -> Iterator[Status]:
    def status(seconds: float) -> int | None:
        with suppress(subprocess.TimeoutExpired):
            process.wait(seconds)
        return process.returncode

    command = [*_PYTHON, "horovod.runner.launch", "-np", str(ranks), *_CHILD, str(folder)]
    process = fork_server.detached(command, _environment(), folder / _STRAY)
    try:
        yield status
    finally:
        _kill(process)


def _follow(status: Status, log: TextIO) -> int:
    while True:
        found = status(_POLL_SECONDS)
        _show(log.read())
        if found is not None:
            return found


def _show(text: str) -> None:
    if text:
        with suppress(OSError):  # A closed terminal must not keep the run from saving.
            sys.stderr.write(text)
            sys.stderr.flush()


def _kill(process: subprocess.Popen) -> None:
    """Kill the process and all that it started, unless it has ended."""
    if process.poll() is not None:
        return
    family = psutil.Process(process.pid).children(recursive=True)
    for member in (process, *family):
        with suppress(psutil.NoSuchProcess):
            member.kill()
    process.wait()
    psutil.wait_procs(family, timeout=5)


def _text(file: Path) -> str:
    return file.read_text(encoding="utf-8", errors="replace") if file.exists() else ""
