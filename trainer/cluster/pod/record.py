"""Status records: lines of JSON in the launcher's log, from which `trainer status` reads.

The log is the one channel from a job that needs no further rights and outlives its pods.
`trainer logs` leaves the records out.
"""

from __future__ import annotations

import json
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from trainer import console, formats

_MARK = "trainer-status: "
_KIND = "status record"
_SECONDS_APART = 15


class Publisher:
    """Prints a record when the job's size changes, and otherwise at most every 15 seconds."""

    def __init__(self) -> None:
        self.latest: dict[str, Any] = {}
        self._printed: dict[str, Any] = {}
        self._due = 0.0

    def update(self, **facts: Any) -> None:
        self.latest |= facts
        if time.monotonic() >= self._due or self.latest["workers"] != self._printed.get("workers"):
            self.flush()

    def flush(self) -> None:
        if self.latest != self._printed:
            record = {"format_version": formats.VERSIONS[_KIND], **self.latest}
            console.say(_MARK + json.dumps(record))
            self._printed, self._due = dict(self.latest), time.monotonic() + _SECONDS_APART


def newest(log: Sequence[str]) -> dict[str, Any] | None:
    """The last record that this release can read."""
    for line in reversed(log):
        with suppress(ValueError, TypeError, KeyError):
            record = json.loads(line.partition(_MARK)[2])
            if record["format_version"] <= formats.VERSIONS[_KIND]:
                return record
    return None


def without_records(log: Sequence[str]) -> list[str]:
    """The log without its status records. An unfinished line before one is kept."""
    return [line.partition(_MARK + "{")[0] for line in log if not line.startswith(_MARK + "{")]
