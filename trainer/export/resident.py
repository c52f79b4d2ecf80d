"""A model kept in a session inside someone else's program: no Horovod, and no watchdog."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from trainer.data.settings import DataSettings
from trainer.data.tokenizer import Tokenizer
from trainer.errors import TrainerError, UsageError
from trainer.inference import saved
from trainer.inference.forward import Forward, chunk_size
from trainer.machine import hardware
from trainer.machine.device import Device
from trainer.machine.quiet import muted, tf
from trainer.machine.ranks import Ranks
from trainer.machine.session import Session
from trainer.machine.settings import MachineSettings
from trainer.machine.watchdog import Watchdog
from trainer.model import tuning, weights
from trainer.model.heads import POOLINGS
from trainer.model.parameters import Parameters
from trainer.model.pretrained import describe
from trainer.tasks import TASKS
from trainer.tasks.base import create


class Resident:
    """All passes share one set of weights. They are built at once, so no call changes the graph."""

    poolings = tuple(POOLINGS)

    def __init__(self, name: str, device_choice: str) -> None:
        device, pretrained = _device(device_choice), describe(name)
        self._name, self.config, self.card = name, pretrained.config, saved.card_of(name)
        predicts = self.card and TASKS[self.card.task].predicts
        self._task = create(saved.read(name).card) if predicts else None
        self._tokenizer = functools.lru_cache(4)(
            functools.partial(Tokenizer, pretrained.vocabulary)
        )
        heads = POOLINGS | ({"task": self._task.infer} if self._task else {})
        tuned = tuning.for_inference(MachineSettings(), device, self.config)
        with tf.Graph().as_default() as graph:
            parameters = Parameters(self.config)
            self._passes = {k: Forward(self.config, parameters, v, tuned) for k, v in heads.items()}
        found = weights.load(name, self.config)
        weights.check(found, parameters.used(), f"--model {name}")
        self._session = Session(graph, device, Ranks(_Unwatched()))
        self._session.load([p.variable for p in parameters], [p.join(found) for p in parameters])

    def predict(self, texts: list[str], pairs: list[str | None]) -> list[dict[str, Any]]:
        if self._task is None:
            raise UsageError(
                f"{self._name} was not trained here for a task, so it can embed but not predict. "
                f"Train it first: trainer train --model {self._name} --train FILE"
            )
        records: list[dict[str, Any]] = []
        for outputs in self._outputs("task", texts, pairs, None):
            records += self._task.records(
                outputs, texts[len(records) : len(records) + len(outputs)]
            )
        return records

    def embed(
        self, texts: list[str], pairs: list[str | None], pooling: str, max_length: int | None
    ) -> np.ndarray:
        nothing = np.empty((0, self.config.hidden_size), np.float32)
        return np.concatenate([nothing, *self._outputs(pooling, texts, pairs, max_length)])

    def _outputs(
        self, head: str, texts: list[str], pairs: list[str | None], max_length: int | None
    ) -> Iterator[np.ndarray]:
        if self.card and max_length is None:
            tokenizer = self._tokenizer(self.card.max_length, self.card.window_overlap)
        else:
            usual = min(DataSettings.max_length, self.config.max_position_embeddings)
            tokenizer = self._tokenizer(max_length or usual)
        size = chunk_size(self._session.ranks)
        for first in range(0, len(texts), size):
            tokens = tokenizer.encode(texts[first : first + size], pairs[first : first + size])
            yield self._passes[head].here(self._session, tokens)


class _Unwatched(Watchdog):
    """A real watchdog ends the process, which is not ours to end."""

    def __init__(self) -> None:
        self.seconds = float("inf")

    @contextlib.contextmanager
    def watching(self, what: str, at_least: float = 0) -> Iterator[None]:
        yield


def _device(choice: str) -> Device:
    """As `machine.device.start` chooses, without its environment variables and its ranks."""
    cores = hardware.usable_cores()
    if choice == "auto":
        choice = "cpu" if hardware.gpus_hidden() or not hardware.nvidia_cards() else "gpu"
    if choice == "cpu":
        return Device("cpu", hardware.processor_name(), cores)
    with muted():
        found = tf.config.list_physical_devices("GPU")
    if not found:
        raise TrainerError(
            "TensorFlow finds no GPU that it can use. Run `trainer doctor` for the cause, or pass "
            'device="cpu" to use the CPU knowingly.'
        )
    return Device("gpu", found[0].name, cores)
