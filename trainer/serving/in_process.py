"""The predictor inside someone else's program, for `trainer.load`: no Horovod, and no watchdog."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from trainer.distributed import start
from trainer.distributed.ranks import Ranks
from trainer.distributed.watchdog import Watchdog
from trainer.inference import saved, vectors
from trainer.inference.predictor import HEAD, Predictor
from trainer.inference.saved import with_length
from trainer.machine import hardware
from trainer.machine.device import Device
from trainer.nn.pooling import POOLINGS


def load(name: str, device_choice: str) -> Predictor:
    """A predictor with every pooling, and with the model's head if it has one."""
    device, model = _device(device_choice), with_length(saved.read_with_head(name))
    outputs = [*POOLINGS, *vectors.outputs(model), *[HEAD] * model.predicts]
    return Predictor(model, outputs, Ranks(_Unwatched()), device)


class _Unwatched(Watchdog):
    """Watches nothing: a real watchdog would end the caller's process on a stall."""

    def __init__(self) -> None:
        self.seconds = float("inf")

    @contextlib.contextmanager
    def watching(self, what: str, at_least: float = 0) -> Iterator[None]:
        yield


def _device(choice: str) -> Device:
    """As the commands choose, without their environment variables and their ranks."""
    has_gpu = not hardware.gpus_hidden() and bool(hardware.nvidia_cards())
    return start.as_guest(use_gpu=has_gpu if choice == "auto" else choice == "gpu")
