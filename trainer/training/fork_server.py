"""A child process that has imported TensorFlow, and forks for each command that it is sent.

A call then starts in milliseconds, and still has a process, and a GPU, to itself. The server of
`multiprocessing` would not do: it is the caller's, and runs the caller's main module again.
"""

from __future__ import annotations

import atexit
import gc
import importlib
import os
import resource
import subprocess
import sys
import weakref
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection, Pipe
from pathlib import Path

from trainer.machine import hardware

_idle: deque[tuple[ForkServer, object]] = deque(maxlen=1)  # with what it inherited


class ForkServer:
    """It runs one command at a time, and ends when it is dropped or this process ends."""

    def __init__(self, program: Sequence[str], env: Mapping[str, str], output: Path) -> None:
        self._connection, theirs = Pipe()
        with theirs:
            self.process = detached([*program, str(theirs.fileno())], env, output, theirs.fileno())
        self._status: int | None = None
        self.close = weakref.finalize(self, _end, self.process, self._connection)

    def fork(self, argument: str, output: Path, imports: Sequence[str]) -> None:
        """The server first imports those modules, so that later forks have them too."""
        self._status = None
        with suppress(ConnectionError):  # `status` tells how it ended.
            self._connection.send((argument, output, imports, os.getcwd()))

    def status(self, seconds: float) -> int | None:
        """The command's exit status, if it ends within that time."""
        try:
            if self._status is None and self._connection.poll(seconds):
                self._status = self._connection.recv()
        except (EOFError, ConnectionError):
            self._status = self.process.wait()
        return self._status


def detached(
    command: Sequence[str], env: Mapping[str, str], output: Path, *descriptors: int
) -> subprocess.Popen:
    """A process that Ctrl-C, or a notebook's interrupt, does not reach."""
    with output.open("a") as file:
        return subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=file,
            stderr=file,
            env=env,
            pass_fds=descriptors,
            start_new_session=True,
        )


@contextmanager
def borrowed(program: Sequence[str], env: Mapping[str, str], output: Path) -> Iterator[ForkServer]:
    """The last call's server if a new one would be no different. It is kept if all goes well."""
    output.touch()
    server, then, now = None, None, _inherited(env, output)
    with suppress(IndexError):  # There is none, or another thread has it.
        server, then = _idle.pop()
    if not server or then != now or server.process.poll() is not None:
        server = ForkServer(program, env, output)
    yield server
    _idle.append((server, now))


def serve(descriptor: int, work: Callable[[str], int]) -> None:
    """The server's side. In each fork, `work` turns the argument into an exit status."""
    if (argument := _forked(descriptor)) is not None:
        status = work(argument)
        atexit._run_exitfuncs()
        sys.stdout.flush()
        os._exit(status)  # Freeing the server's objects one by one would take half a second.


def _forked(descriptor: int) -> str | None:
    """It returns in each fork, and with None in the server once its parent has gone."""
    with Connection(descriptor) as connection, suppress(EOFError, ConnectionError):
        while True:
            argument, output, imports, folder = connection.recv()
            for name in imports:
                importlib.import_module(name)
            gc.freeze()  # Or a fork's first collection would copy all of the server's pages.
            if not (child := os.fork()):
                with output.open("a") as file:
                    os.dup2(file.fileno(), 1)
                    os.dup2(file.fileno(), 2)
                os.chdir(folder)
                return argument
            connection.send(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    return None


def _inherited(env: Mapping[str, str], new_file: Path) -> object:
    """What a child takes from this process. A file that it has just made tells its umask."""
    kinds = (kind for name, kind in vars(resource).items() if name.startswith("RLIMIT_"))
    limits = hardware.usable_cores(), *map(resource.getrlimit, kinds)
    return dict(env), new_file.stat().st_mode, os.geteuid(), os.getegid(), limits


def _end(process: subprocess.Popen, connection: Connection) -> None:
    connection.close()
    process.kill()
    process.wait()
