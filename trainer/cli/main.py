"""Pick the command, and turn its failure into one message and an exit status."""

from __future__ import annotations

import importlib
import os
import sys
import time
from collections.abc import Sequence
from typing import NoReturn

from trainer import __version__, console, launcher, settings
from trainer.errors import FlagError, TrainerError
from trainer.machine import huge_pages

# Each command is the module of that name in this package, with `run(argv) -> int | None`.
COMMANDS = {
    "train": "train a model, or resume a run (the default command)",
    "sweep": "train a grid of settings over seeds or folds, and compare them",
    "evaluate": "score a model on labelled data",
    "predict": "write a prediction for each input row, as JSON Lines or a table",
    "embed": "write a sentence vector for each input row",
    "mine": "add hard negatives to pairs of a query and a passage",
    "export": "write a model for serving: ONNX, SavedModel, frozen graph or Hugging Face",
    "prepare": "read, audit and tokenise data once, for any number of runs",
    "audit": "check data for leaks, rare labels and truncation",
    "suspects": "rank the rows whose label is probably wrong",
    "compare": "show the settings and scores of runs side by side",
    "doctor": "check that this machine can train",
    "install-horovod": "build Horovod for the installed TensorFlow",
    "submit": "start a job on a Kubernetes cluster",
    "status": "show submitted jobs",
    "logs": "print a submitted job's log",
    "scale": "resize a submitted elastic job",
    "cancel": "stop a submitted job",
}
_COMPUTING = ("train", "evaluate", "predict", "embed", "mine", "suspects")


def main(argv: Sequence[str] | None = None) -> NoReturn:
    try:
        status = _dispatch(list(sys.argv[1:] if argv is None else argv), argv is None) or 0
    except TrainerError as error:
        status = report(error)
    except KeyboardInterrupt:
        console.say("Interrupted.")
        status = 1
    except BrokenPipeError:
        status = 1
    sys.exit(status)


def overview() -> str:
    lines = (f"  {name:<17}{summary}" for name, summary in COMMANDS.items())
    heading = "commands (see `trainer COMMAND --help`; `trainer --version` names the release):"
    return "\n".join([heading, *lines])


def _dispatch(argv: list[str], own_process: bool) -> int | None:
    if argv == ["--version"]:
        print(f"trainer {__version__}")
        return 0
    command = argv.pop(0) if argv and not argv[0].startswith("-") else "train"
    if command not in COMMANDS:
        hint = settings.suggestion(command, COMMANDS)
        raise FlagError(f"unknown command {command!r}.{hint} See `trainer --help`.")
    if own_process and command in _COMPUTING and _is_the_program():
        huge_pages.restart_with_them()
    module = importlib.import_module(f"trainer.cli.{command.replace('-', '_')}")
    status: int | None = module.run(argv)
    return status


def _is_the_program() -> bool:
    """Whether this process is the trainer itself, and not a script that calls `main()`."""
    started = sys.orig_argv[1:3]
    return started == ["-m", "trainer"] or os.path.basename("".join(started[:1])) == "trainer"


def report(error: TrainerError) -> int:
    """Print the error once, however many ranks there are, and return the exit status."""
    if (launcher.launched_size() or 1) > 1 and not isinstance(error, FlagError):
        from trainer.distributed import rendezvous

        return rendezvous.fail(error)
    console.say(f"error: {error}")
    if launcher.rank() > 0:
        time.sleep(1)  # The first rank to exit gets all killed, so let rank 0 print first.
    return error.exit_code
