"""Values as text. Those of a kept column may be of any type that xlsx or Parquet has."""

from __future__ import annotations

import datetime
import json
import math
from typing import Any

from trainer.text.cleaning import SURROGATE


def as_json(value: Any) -> str:
    try:
        return json.dumps(value, ensure_ascii=False, allow_nan=False)
    except (TypeError, ValueError):
        return json.dumps(_plain(value), ensure_ascii=False)


def as_text(value: Any) -> str:
    """What a cell shows: nothing for a missing value, and JSON for a list or a map."""
    if not isinstance(value, str | list | dict):
        value = _plain(value)
    text = "" if value is None else value if isinstance(value, str) else as_json(value)
    return SURROGATE.sub("\ufffd", text)


def _plain(value: Any) -> Any:
    """The nearest value that JSON has."""
    if isinstance(value, dict):
        return {key: _plain(member) for key, member in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(member) for member in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return value if value is None or isinstance(value, str | int | float) else str(value)
