"""`python -m trainer.cluster.pod ROLE`."""

from __future__ import annotations

import sys

from trainer import console
from trainer.cluster.pod import launcher, worker
from trainer.errors import TrainerError, UsageError


def run(argv: list[str]) -> int:
    match argv:
        case ["launcher", *command] if command:
            return launcher.supervise(command)
        case ["worker"]:
            worker.serve()
        case ["reset"]:
            print(worker.reset())
        case ["drain"]:
            worker.drain()
        case _:
            raise UsageError("the role is one of: launcher COMMAND, worker, reset, drain")
    return 0


if __name__ == "__main__":
    try:
        sys.exit(run(sys.argv[1:]))
    except TrainerError as error:
        console.say(f"error: {error}")
        sys.exit(error.exit_code)
