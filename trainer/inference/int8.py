"""`--precision int8`: the usual forward pass, translated to ONNX and run by ONNX Runtime."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from contextlib import closing
from typing import Any

import numpy as np

from trainer import console
from trainer.distributed.ranks import Ranks
from trainer.distributed.session import Session
from trainer.errors import UsageError
from trainer.inference.forward import Forward, Keep, keep_all
from trainer.inference.onnx import MOST_BYTES, runtime
from trainer.inference.onnx.translate import translatable_graph, translate
from trainer.inference.saved import Saved, Snapshot
from trainer.machine.device import Device
from trainer.machine.quiet import tf
from trainer.models import weights
from trainer.nn.batch import SAMPLE
from trainer.nn.parameters import Parameters
from trainer.nn.passes import Head
from trainer.nn.tuning import Tuning
from trainer.tasks import drift
from trainer.text.tokens import Tokens

COMPARED_ROWS = 32


def start(
    model: Saved,
    heads: Mapping[str, Head],
    snapshot: Snapshot | None,
    tuned: Tuning,
    ranks: Ranks,
    device: Device,
    measure: drift.Measure,
) -> tuple[Session, dict[str, Forward]]:
    """For a command's one head. Rank 0 quantises its `snapshot`, and sends the others the model."""
    ((name, head),) = heads.items()
    config, named = model.pretrained.config, f"--model {model.pretrained.location.name}"
    plain = Tuning(buckets=1, token_cap=tuned.token_cap, row_cap=tuned.row_cap)
    with translatable_graph() as graph:
        parameters = Parameters()
        forward = _Compared(config, parameters, head, plain)
    fed = {tensor.name: tensor for tensor in forward.placeholders()}

    def quantised() -> bytes:
        assert snapshot is not None
        weights.check(snapshot.weights, parameters.shapes(), named)
        model.say_unused(parameters.shapes())
        built = translate(fed, {name: forward.outputs}, parameters, snapshot.weights, int8=True)
        if sum(tensor.ByteSize() for tensor in built.graph.initializer) > MOST_BYTES:
            raise UsageError(
                f"{named} needs over 2 GiB in int8, which is the most that "
                "--precision int8 takes. Use another --precision."
            )
        return built.SerializeToString()

    def exact() -> Session:
        assert snapshot is not None
        session = Session(graph, device, Ranks(ranks.watchdog))
        values = [each.join(snapshot.weights) for each in parameters]
        session.load([each.variable for each in parameters], values)
        return session

    if ranks.rank == 0:
        forward.compare_with = exact, measure
    data = ranks.from_first(quantised)
    return ranks.together(functools.partial(_Runtime, data, ranks, device)), {name: forward}


class _Runtime(Session):
    """Takes the feeds that TensorFlow's session would, and gives the model's one output."""

    def __init__(self, model: bytes, ranks: Ranks, device: Device) -> None:
        self.ranks, self.compile_seconds = ranks, 0.0
        self._session = runtime.session(model, device.threads)

    def run(
        self, what: str, fetches: Any, feed: Any = None, tokens: int = 0, trace: Any = None
    ) -> Any:
        arrays = {x.name: np.asarray(array, x.dtype.as_numpy_dtype) for x, array in feed.items()}
        with self.ranks.watchdog.watching(what):
            return self._session.run(None, arrays)[0]

    def close(self) -> None:
        self._session = None


class _Compared(Forward):
    """Before its first rows, it runs a sample of them in fp32 too, and says how they differ."""

    compare_with: tuple[Callable[[], Session], drift.Measure] | None = None

    def placeholders(self) -> list[tf.Tensor]:
        return list(self._model.feed(SAMPLE))

    def run_local(self, session: Session, tokens: Tokens, keep: Keep = keep_all) -> np.ndarray:
        if self.compare_with:
            (exact, measure), self.compare_with = self.compare_with, None  # Frees the weights.
            rows = np.random.default_rng(0).permutation(len(tokens))[:COMPARED_ROWS]
            sample = tokens.take(rows)
            with closing(exact()) as fp32:
                found = measure(*(self.run_local(each, sample) for each in (fp32, session)))
            console.say(drift.in_words(found, f"{console.count(len(rows), 'row')} of --data"))
        return super().run_local(session, tokens, keep)
