"""The storage failures that callers treat differently from the rest."""

from __future__ import annotations

from trainer.errors import TrainerError, UsageError


class NotFound(UsageError):
    """Nothing is at the path. Never raised where the store only refuses to say."""


class Unavailable(TrainerError):
    """A transient fault outlasted the retries. The same call may work later."""


class Replaced(Unavailable):
    """A file was overwritten while it was being downloaded."""
