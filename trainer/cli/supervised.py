"""A command as a child of `training.supervisor`, which names their shared folder."""

from __future__ import annotations

import fcntl
import importlib
import io
import json
import os
import signal
import sys
import threading
from contextlib import suppress
from pathlib import Path

from trainer import launcher
from trainer.cli import main
from trainer.errors import TrainerError
from trainer.machine import huge_pages
from trainer.storage import disk
from trainer.training import fork_server
from trainer.training.supervisor import ERROR, LOCK, LOG, OUTPUT, REQUEST, SERVE

_ERROR_PREFIX = "error: "


class _Messages(io.TextIOWrapper):
    """Standard error, sent past the launcher to the log. The first error goes to its own file."""

    def __init__(self, folder: Path, bar: bool) -> None:
        with (folder / LOG).open("ab") as log:
            os.dup2(log.fileno(), 2)
        raw = io.FileIO(2, "w", closefd=False)
        super().__init__(raw, "utf-8", "backslashreplace", write_through=True)
        self._error, self._bar = folder / ERROR, bar

    def isatty(self) -> bool:
        return self._bar

    def write(self, text: str) -> int:
        if not text.startswith(_ERROR_PREFIX):
            return super().write(text)
        with suppress(FileExistsError), self._error.open("xb") as file:
            file.write(text.removeprefix(_ERROR_PREFIX).rstrip().encode(errors="backslashreplace"))
        return len(text)


def _stop_once_released(lock: Path) -> None:
    with suppress(FileNotFoundError), lock.open() as file:
        fcntl.flock(file, fcntl.LOCK_SH)
    os.kill(os.getpid(), signal.SIGTERM)


def run(name: str) -> int:
    folder = Path(name)
    request = json.loads((folder / REQUEST).read_text())
    sys.stderr = _Messages(folder, request["bar"])
    disk.ALIASES.update({alias: Path(file) for alias, file in request["aliases"].items()})
    threading.Thread(target=_stop_once_released, args=[folder / LOCK], daemon=True).start()
    command = importlib.import_module(f"trainer.cli.{request['command']}")
    try:
        output = command.execute(request["given"])
    except TrainerError as error:
        return main.report(error)
    if launcher.rank() == 0:
        (folder / OUTPUT).write_text(json.dumps(output))
    return 0


if __name__ == "__main__":
    huge_pages.restart_with_them()
    if sys.argv[1] == SERVE:
        fork_server.serve(int(sys.argv[2]), run)
    else:
        sys.exit(run(sys.argv[1]))
