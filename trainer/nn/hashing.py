"""Stateless random choices: hashes of keys such as (row, position)."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any


def mix(keys: Any, shift: Callable[[Any, int], Any] = operator.rshift) -> Any:
    """Scramble 64-bit keys so that neighbours give unrelated values (SplitMix64's constants)."""
    keys = (keys + 0x9E3779B97F4A7C15) * 0xBF58476D1CE4E5B9
    keys = (keys ^ shift(keys, 29)) * 0x94D049BB133111EB
    return keys ^ shift(keys, 32)
