"""A model kept in a session inside someone else's program: no Horovod, and no watchdog."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from trainer.data.rows import Row, given_sentences, given_texts
from trainer.distributed.ranks import Ranks
from trainer.distributed.session import Session
from trainer.distributed.watchdog import Watchdog
from trainer.errors import TrainerError, UsageError
from trainer.machine import hardware
from trainer.machine.device import Device
from trainer.machine.quiet import muted, tf
from trainer.machine.settings import MachineSettings
from trainer.models import weights
from trainer.models.pretrained import describe
from trainer.nn import tuning
from trainer.nn.heads import POOLINGS
from trainer.nn.parameters import Parameters
from trainer.serving import saved
from trainer.serving.forward import Forward, chunk_size
from trainer.tasks import TASKS
from trainer.tasks.base import create
from trainer.text.tokenizer import Tokenizer


class Resident:
    """All passes share one set of weights. They are built at once, so no call changes the graph."""

    poolings = tuple(POOLINGS)

    def __init__(self, name: str, device_choice: str) -> None:
        device, pretrained = _device(device_choice), describe(name)
        self._name, self.config, self.card = name, pretrained.config, saved.card_of(name)
        self._task = None
        if self.card and TASKS[self.card.task].predicts:
            model = saved.read(name)
            self._task, self._head_tokenizer = create(model.card), model.tokenizer()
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

    def predict(self, texts: list[Any], pairs: list[str | None]) -> list[dict[str, Any]]:
        if self._task is None:
            raise UsageError(
                f"{self._name} was not trained here for a task, so it can embed but not predict. "
                f"Train it first: trainer train --model {self._name} --train FILE"
            )
        tagging = self._task.card.tagging
        if tagging and any(pair is not None for pair in pairs):
            raise UsageError("a tagger reads one sentence at a time, and takes no pairs")
        rows = list(given_sentences(texts, tagging) if tagging else given_texts(texts, pairs))
        chunks = self._outputs("task", self._head_tokenizer, rows)
        return [record for its, found in chunks for record in self._task.predictions(found, its)]

    def embed(
        self, texts: list[str], pairs: list[str | None], pooling: str, max_length: int | None
    ) -> np.ndarray:
        tokenizer = self._tokenizer(*saved.extent(self.card, self.config, max_length))
        chunks = self._outputs(pooling, tokenizer, list(map(Row, texts, pairs)))
        nothing = np.empty((0, self.config.hidden_size), np.float32)
        return np.concatenate([nothing, *(vectors for _, vectors in chunks)])

    def _outputs(
        self, head: str, tokenizer: Tokenizer, rows: list[Row]
    ) -> Iterator[tuple[list[Row], np.ndarray]]:
        size = chunk_size(self._session.ranks)
        for first in range(0, len(rows), size):
            chunk = rows[first : first + size]
            yield chunk, self._passes[head].here(self._session, tokenizer.encode_rows(chunk))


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
