"""Failures that a user can act on. The command line prints them without a traceback."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager


class TrainerError(Exception):
    """Something went wrong while running. The message gives the cause and the fix."""

    exit_code = 1


class UsageError(TrainerError):
    """The flags, settings or data are wrong, so running the same command again cannot help."""

    exit_code = 2


class FlagError(UsageError):
    """The command line itself is wrong, which every rank finds out alike without asking others."""


@contextmanager
def naming_model(flag: str) -> Iterator[None]:
    """Code that reads a model speaks of `--model`. In this block, its errors name `flag`."""
    try:
        yield
    except TrainerError as error:
        error.args = (str(error).replace("--model ", f"{flag} ", 1),)
        raise
