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
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, TextIO

import psutil

from trainer import console, launcher
from trainer.doctor.child import Outcome
from trainer.errors import TrainerError, UsageError

REQUEST, LOCK, LOG, ERROR, OUTPUT = "request.json", "lock", "log", "error", "output"
_STRAY = "stray"  # what the launcher prints, and Python before the child's side has started
_POLL_SECONDS = 0.1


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
    program = _command(ranks)
    with tempfile.TemporaryDirectory(prefix="trainer-") as name:
        folder = Path(name)
        files = {alias: str(file) for alias, file in (aliases or {}).items()}
        request = {"command": command, "given": dict(given), "aliases": files, "bar": _can_redraw()}
        (folder / REQUEST).write_text(json.dumps(request))
        status = _supervise([*program, name], folder)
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


def _command(ranks: int) -> list[str]:
    check_ranks(ranks)
    python = [sys.executable, "-P", "-m"]  # horovodrun itself may not be on a notebook's PATH.
    launch = [*python, "horovod.runner.launch", "-np", str(ranks)] if ranks > 1 else []
    return [*launch, *python, "trainer.cli.supervised"]


def _environment() -> dict[str, str]:
    inherited = launcher.environment_for_child() if launcher.launched_size() else os.environ
    columns, lines = shutil.get_terminal_size((110, 24))  # for the bar
    path = os.pathsep.join(os.path.abspath(entry) for entry in sys.path)
    return {**inherited, "PYTHONPATH": path, "COLUMNS": str(columns), "LINES": str(lines)}


def _can_redraw() -> bool:
    """Whether messages go to a terminal or a notebook, where a bar can be drawn over itself."""
    return sys.stderr.isatty() or type(sys.stderr).__module__.startswith("ipykernel.")


def _supervise(command: list[str], folder: Path) -> int:
    with (
        (folder / LOCK).open("w") as lock,
        (folder / _STRAY).open("w") as stray,
        (folder / LOG).open("w+", encoding="utf-8", errors="replace", newline="") as log,
    ):
        fcntl.flock(lock, fcntl.LOCK_EX)
        process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=stray,
            stderr=stray,
            env=_environment(),
            start_new_session=True,  # Ctrl-C, or a notebook's interrupt, reaches only this process.
        )
        try:
            return _follow(process, log)
        except BaseException:
            fcntl.flock(lock, fcntl.LOCK_UN)
            _follow(process, log)
            if message := _text(folder / ERROR):
                console.say(message, any_rank=True)
            raise
        finally:
            _kill(process)


def _follow(process: subprocess.Popen, log: TextIO) -> int:
    while True:
        status = process.poll()
        _show(log.read())
        if status is not None:
            return status
        time.sleep(_POLL_SECONDS)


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
