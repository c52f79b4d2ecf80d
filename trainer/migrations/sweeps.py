"""A sweep of format 1. It goes on with the defaults of its time, or its runs would not compare."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from typing import Any

from trainer.settings import Setting
from trainer.tasks import registry


def defaults(
    stored: dict[str, Any],
    runs: Iterator[dict[str, Any]],
    given: Collection[str],
    declared: Mapping[str, Setting],
) -> dict[str, Any]:
    """The `defaults` of `sweep.json`. `runs` yields the settings of those that have begun."""
    if stored.get("format_version") != 1 or (settings := next(runs, None)) is None:
        return stored.get("defaults", {})
    found = {k: v.earlier_default for k, v in declared.items() if v.earlier_default is not None}
    # A head's rate of None stands for the encoder's.
    heads = registry.find(settings["task"]).heads
    found |= {"head": "cls" if "cls" in heads else heads[0], "head_learning_rate": None}
    chosen, foreign = settings.keys() - given, registry.foreign_options(settings["task"])
    return {k: settings[k] if k in chosen else v for k, v in found.items() if k not in foreign}
