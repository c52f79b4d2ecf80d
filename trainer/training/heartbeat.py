"""Rank 0's progress as data, for `trainer status` and whatever else supervises a run.

It is kept in the JSON file that TRAINER_STATUS_FILE names, if that is set.
"""

from __future__ import annotations

import json
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from trainer import launcher

VARIABLE = "TRAINER_STATUS_FILE"
STARTING, TRAINING, EVALUATING, FINISHING = "starting", "training", "evaluating", "finishing"
_status: dict[str, Any] = {}


def start(ranks: int) -> None:
    _status.clear()
    update(phase=STARTING, ranks=ranks)


def stepped(step: int, steps: int, loss: float, seconds_left: float) -> None:
    finite = round(loss, 4) if math.isfinite(loss) else None  # JSON has no NaN.
    update(phase=TRAINING, step=step, steps=steps, loss=finite, seconds_left=round(seconds_left))


@contextmanager
def evaluating() -> Iterator[None]:
    update(phase=EVALUATING)
    yield
    update(phase=TRAINING)


def update(**facts: Any) -> None:
    path = os.environ.get(VARIABLE)
    if not path or launcher.rank() > 0:
        return
    _status.update(facts)
    with suppress(OSError):  # Training matters more than news of it.
        partial = Path(f"{path}.partial")
        partial.write_text(json.dumps(_status))
        partial.replace(path)
