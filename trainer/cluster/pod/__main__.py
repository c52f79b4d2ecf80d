"""`python -m trainer.cluster.pod ROLE`."""

from __future__ import annotations

import sys

from trainer import console
from trainer.cluster.pod import launcher, worker
from trainer.errors import TrainerError, UsageError

_WORKER_ROLES = {
    "worker": worker.serve,
    "watch": worker.report,
    "reset": worker.stop_ranks,
    "clear": worker.clear,
    "drain": worker.drain,
}


def run(argv: list[str]) -> int:
    match argv:
        case ["launcher", *command] if command:
            return launcher.supervise(command)
        case ["elastic", min_workers, *command] if command and min_workers.isdecimal():
            return launcher.supervise(command, int(min_workers))
        case [role] if role in _WORKER_ROLES:
            _WORKER_ROLES[role]()
        case _:
            roles = ", ".join(["launcher COMMAND", "elastic MIN_WORKERS COMMAND", *_WORKER_ROLES])
            raise UsageError(f"the role is one of: {roles}")
    return 0


if __name__ == "__main__":
    try:
        sys.exit(run(sys.argv[1:]))
    except TrainerError as error:
        console.say(f"error: {error}")
        sys.exit(error.exit_code)
