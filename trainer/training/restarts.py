"""A run's history of restarts: how its size changed, and how much time each restart cost."""

from __future__ import annotations

import time
from typing import Any

from trainer import console, formats, storage
from trainer.errors import UsageError
from trainer.training.checkpoints import Checkpoint
from trainer.training.run_folder import ATTEMPTS, RunFolder


class Restarts:
    """Keeps `attempts.json`, which has an entry for each start of the run that took a step.

    The time lost to a restart runs from the moment at which the run last stood where it resumes,
    to the end of the first step after that. So it covers the pause and any steps done twice.
    """

    def __init__(self, folder: RunFolder, ranks: int, resumed: Checkpoint | None) -> None:
        self._attempts = _read(folder)
        self._ranks, self._step = ranks, resumed.state.step if resumed else 0
        saved_at = [resumed.taken_at] if resumed and resumed.taken_at else []
        began = [attempt["time"] for attempt in self._attempts[-1:]]
        self._stopped_at = max([*saved_at, *began], default=None)
        self.is_recorded = False

    @property
    def began(self) -> float | None:
        """When the run's very first step ended."""
        return _began(self._attempts)

    def record(self) -> bytes:
        """Add this attempt, whose first step has just ended, and return the file's content."""
        now = round(time.time(), 3)
        lost = None if self._stopped_at is None else round(max(0.0, now - self._stopped_at), 1)
        self._attempts.append(
            {"step": self._step, "world_size": self._ranks, "time": now, "seconds_lost": lost}
        )
        self.is_recorded = True
        return formats.encode("run folder", {"attempts": self._attempts})

    def summary(self) -> list[dict[str, Any]]:
        """The `restarts` of `summary.json`."""
        return [
            {
                "step": after["step"],
                "world_size_before": before["world_size"],
                "world_size": after["world_size"],
                "seconds_lost": after["seconds_lost"],
            }
            for before, after in zip(self._attempts, self._attempts[1:], strict=False)
        ]


def began(folder: RunFolder) -> float | None:
    return _began(_read(folder))


def _began(attempts: list[dict[str, Any]]) -> float | None:
    return attempts[0]["time"] if attempts else None


def _read(folder: RunFolder) -> list[dict[str, Any]]:
    try:
        stored = formats.decode("run folder", folder.read(ATTEMPTS), folder.locate(ATTEMPTS))
    except storage.NotFound:
        return []
    except formats.NewerFormat:
        raise
    except UsageError as error:
        console.warn(f"{error}. The summary will leave out the earlier restarts.")
        return []
    return stored.get("attempts", [])
