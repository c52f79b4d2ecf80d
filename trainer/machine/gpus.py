"""The GPUs as TensorFlow sees them, and pinning a process to one."""

from __future__ import annotations

import contextlib
from typing import NamedTuple

from trainer.machine.device import PRECISIONS
from trainer.machine.quiet import muted, tf

_FIRST_WITH = {
    "bf16": (8, 0),
    "fp16": (7, 0),
    "fp32": (0, 0),
}  # tensor cores, by compute capability


class Gpu(NamedTuple):
    name: str
    capability: tuple[int, int]

    @property
    def native(self) -> tuple[str, ...]:
        return tuple(each for each in PRECISIONS if self.capability >= _FIRST_WITH[each])


def listed() -> list[Gpu]:
    """This starts nothing on them."""
    with muted():
        details = map(tf.config.experimental.get_device_details, _physical())
        return [
            Gpu(each.get("device_name", "NVIDIA"), each.get("compute_capability", (0, 0)))
            for each in details
        ]


def pin(index: int) -> str:
    """Use one GPU, and take its memory as needed. Returns the list that a session must be given.

    Do this before building any graph. A `tf.function` or a loop starts TensorFlow's eager context,
    which would otherwise take all memory of all cards and fix which of them is GPU:0.
    """
    card = _physical()[index]
    tf.config.set_visible_devices(card, "GPU")
    tf.config.experimental.set_memory_growth(card, True)
    return str(index)


def pin_as_guest(use: bool) -> str:
    """`pin`, in another program's process: its own choice of GPUs stands, if it has made one."""
    cards, visible = _physical(), tf.config.get_visible_devices("GPU")
    with contextlib.suppress(RuntimeError, ValueError):  # The program has set TensorFlow up itself.
        for card in visible:
            tf.config.experimental.set_memory_growth(card, True)
        if use and cards and visible == cards:
            return pin(0)
    return ",".join(str(cards.index(card)) for card in visible)


def _physical() -> list[tf.config.PhysicalDevice]:
    with muted():
        return tf.config.list_physical_devices("GPU")
