"""What to do about a job that mostly waits for the network. The run and `submit` both say it."""

from __future__ import annotations

import math

MOST_SHARE = 1 / 3  # of a step's time
_GOOD_SHARE = 1 / 5
_MOST_GROWTH = 16  # of the batch size. Beyond that it is another recipe.


def remedy(share: float, batch_size: int, can_compress: bool) -> str:
    """For steps that spend `share` of their time in the exchange. A larger batch sends no more."""
    times = 2 ** math.ceil(math.log2(share / max(1 - share, 1e-3) * (1 / _GOOD_SHARE - 1)))
    first = "--gradient-rank 16 sends a small part of the bytes"
    if not can_compress:
        first = "Fewer machines, or a lower --gradient-rank, would wait less"
    if times > _MOST_GROWTH:
        return f"{first}."
    return f"{first}. Or --batch-size {batch_size * times} makes fewer exchanges, and updates."
