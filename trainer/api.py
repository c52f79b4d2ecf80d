"""`trainer.load`. It changes no environment variable, signal handler or logging level."""

from __future__ import annotations

import gc
import importlib
import logging
import math
import os
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from trainer import console
from trainer.errors import TrainerError, UsageError

if TYPE_CHECKING:
    import numpy as np

    from trainer.data.rows import Row
    from trainer.inference.predictor import Predictor
    from trainer.text.tokenizer import Tokenizer

__all__ = ["Model", "TrainerError", "load"]


def load(model: str | os.PathLike[str], *, device: str = "auto", precision: str = "fp32") -> Model:
    """Load a run folder, a model folder or a hub name. A folder may be `s3://bucket/key`.

    `device` is "cpu", "gpu" or "auto": the GPU wherever there is an NVIDIA card.
    `precision` is "fp32", or "int8", which runs in ONNX Runtime on the CPU.
    """
    _check_choice("device", device, ("auto", "cpu", "gpu"))
    _check_choice("precision", precision, ("fp32", "int8"))
    if precision == "int8" and device == "gpu":
        raise UsageError('precision="int8" runs only on a CPU, so it cannot take device="gpu"')
    _import_tensorflow()
    from trainer.distributed import start
    from trainer.distributed.ranks import Ranks
    from trainer.distributed.watchdog import Watchdog
    from trainer.inference import saved, vectors
    from trainer.inference.predictor import HEAD, Predictor
    from trainer.machine import hardware
    from trainer.machine.settings import MachineSettings
    from trainer.nn.pooling import POOLINGS

    has_gpu = precision == "fp32" and not hardware.gpus_hidden() and bool(hardware.nvidia_cards())
    where = start.as_guest(use_gpu=has_gpu if device == "auto" else device == "gpu")
    found = saved.with_length(saved.read_with_head(os.fspath(model)))
    outputs = [*POOLINGS, *vectors.outputs(found), *[HEAD] * found.predicts]
    alone = Ranks(Watchdog(math.inf))  # With a limit, a stall would end the caller's process.
    return Model(Predictor(found, outputs, alone, where, MachineSettings(precision=precision)))


class Model:
    """A model in memory, made by `load`. Several threads may call it at once."""

    def __init__(self, predictor: Predictor) -> None:
        self._predictor, self._saved = predictor, predictor.model
        self._said: set[str] = set()
        self._has_cut = False

    @property
    def labels(self) -> tuple[str, ...]:
        """In the order of `scores`; of a tagger, the types of its spans. Empty for a regressor,
        and for a model that has no head.
        """
        return self._saved.card.labels if self._saved.card else ()

    def predict(
        self, texts: Iterable[Any], pairs: Iterable[str | None] | None = None
    ) -> list[dict[str, Any]]:
        """For each text, the record that `trainer predict` writes.

        `texts` may be dicts, a DataFrame or a dataset, whose columns are chosen as a file's are.
        A tagger also takes a list of words, or a dict like a line of JSON Lines, for a text.
        """
        from trainer.serving import given

        if not self._saved.predicts:
            raise self._saved.refusal()
        rows = given.rows(self._saved.schema, texts, pairs)
        self._warn_of_cuts(rows, self._saved.tokenizer())
        return self._predictor.predict(rows)

    def embed(
        self,
        texts: Iterable[Any],
        pairs: Iterable[str | None] | None = None,
        *,
        pooling: str | None = None,
        max_length: int | None = None,
        prompt: str | None = None,
    ) -> np.ndarray:
        """[texts, width] float32: the last layer, pooled by "mean", "cls" or "max".

        With no `pooling`, an embedding model gives its own vectors, after the `prompt` of that name
        or else its default one. Any other model gives the mean.
        `max_length` is the tokens kept of each text: by default the model's own limit.
        """
        from trainer.inference import vectors
        from trainer.nn.pooling import POOLINGS
        from trainer.serving import given

        if pooling is not None:
            _check_choice("pooling", pooling, tuple(POOLINGS))
        most = self._saved.pretrained.config.max_length
        if max_length is not None and max_length not in range(3, most + 1):
            raise UsageError(f"max_length takes a number from 3 to {most}, not {max_length!r}")
        chosen = vectors.choose(self._saved, pooling, max_length and int(max_length), prompt)
        if chosen.notice and chosen.notice not in self._said:
            self._said.add(chosen.notice)
            console.say(chosen.notice)
        rows = given.rows(vectors.schema(self._saved.card), texts, pairs)
        self._warn_of_cuts(rows, chosen.tokenizer)
        return self._predictor.embed(rows, chosen.output, chosen.tokenizer)

    def _warn_of_cuts(self, rows: list[Row], tokenizer: Tokenizer) -> None:
        """Once, since a server makes many calls."""
        from trainer.text.tokenizer import warn_of_cuts

        if not self._has_cut and (cut := tokenizer.count_truncated(rows)):
            self._has_cut = True
            warn_of_cuts(cut, len(rows), tokenizer)


def _import_tensorflow() -> None:
    """Import it as the commands do, then undo what that does to the whole process."""
    logger = logging.getLogger("tensorflow")
    environment, level, frozen = dict(os.environ), logger.level, gc.get_freeze_count()
    try:
        importlib.import_module("trainer.machine.quiet")
    finally:
        if not frozen:
            gc.unfreeze()
        logger.setLevel(level)
        for name in os.environ.keys() - environment.keys():
            del os.environ[name]
        os.environ.update(environment.items() - os.environ.items())


def _check_choice(name: str, value: str, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise UsageError(f"{name} takes one of {', '.join(map(repr, choices))}, not {value!r}")
