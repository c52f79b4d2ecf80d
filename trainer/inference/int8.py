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
    """For a command's one head, rank 0 quantises its `snapshot` and sends the others the model.

    `trainer.load` has several heads. Each is a whole model, and so is made only when it is used.
    """
    plain = Tuning(buckets=1, token_cap=tuned.token_cap, row_cap=tuned.row_cap)
    passes = {name: _Translatable(model, head, plain) for name, head in heads.items()}
    if snapshot:
        model.say_unused({name for each in passes.values() for name in each.parameters.shapes()})
    if len(passes) > 1:
        by_output = {each.outputs.ref(): each for each in passes.values()}

        @functools.cache
        def opened(output: Any) -> Any:
            return runtime.session(by_output[output].quantised(snapshot), device.threads)

        return _Runtime(opened, ranks), dict(passes)
    (forward,) = passes.values()
    if snapshot:
        forward.compare_with = functools.partial(forward.exact, snapshot, ranks, device), measure
    data = ranks.from_first(lambda: forward.quantised(snapshot))
    session = ranks.together(lambda: runtime.session(data, device.threads))
    return _Runtime(lambda _: session, ranks), dict(passes)


class _Runtime(Session):
    """Takes the feeds that TensorFlow's session would, and gives one output."""

    def __init__(self, session_for: Callable[[Any], Any], ranks: Ranks) -> None:
        self.ranks, self.compile_seconds, self._session = ranks, 0.0, session_for

    def run(
        self, what: str, fetches: Any, feed: Any = None, tokens: int = 0, trace: Any = None
    ) -> Any:
        arrays = {x.name: np.asarray(array, x.dtype.as_numpy_dtype) for x, array in feed.items()}
        with self.ranks.watchdog.watching(what):
            return self._session(fetches.ref()).run(None, arrays)[0]

    def close(self) -> None:
        self._session = None


class _Translatable(Forward):
    """In its own graph. A command also runs some first rows in fp32, and says how they differ."""

    compare_with: tuple[Callable[[], Session], drift.Measure] | None = None

    def __init__(self, model: Saved, head: Head, tuning: Tuning) -> None:
        with translatable_graph():
            self._saved, self.parameters = model, Parameters()
            super().__init__(model.pretrained.config, self.parameters, head, tuning)

    def quantised(self, snapshot: Snapshot | None) -> bytes:
        assert snapshot is not None
        shapes, named = self.parameters.shapes(), f"--model {self._saved.pretrained.location.name}"
        weights.check(snapshot.weights, shapes, named)
        fed = {tensor.name: tensor for tensor in self._model.feed(SAMPLE)}
        built = translate(fed, {"out": self.outputs}, self.parameters, snapshot.weights, int8=True)
        if sum(tensor.ByteSize() for tensor in built.graph.initializer) > MOST_BYTES:
            raise UsageError(
                f"{named} needs over 2 GiB in int8, which is the most that "
                "--precision int8 takes. Use another --precision."
            )
        return built.SerializeToString()

    def exact(self, snapshot: Snapshot, ranks: Ranks, device: Device) -> Session:
        session = Session(self.outputs.graph, device, Ranks(ranks.watchdog))
        values = [each.join(snapshot.weights) for each in self.parameters]
        session.load([each.variable for each in self.parameters], values)
        return session

    def run_local(self, session: Session, tokens: Tokens, keep: Keep = keep_all) -> np.ndarray:
        if self.compare_with:
            (exact, measure), self.compare_with = self.compare_with, None  # Frees the weights.
            rows = np.random.default_rng(0).permutation(len(tokens))[:COMPARED_ROWS]
            sample = tokens.take(rows)
            with closing(exact()) as fp32:
                found = measure(*(self.run_local(each, sample) for each in (fp32, session)))
            console.say(drift.in_words(found, f"{console.count(len(rows), 'row')} of --data"))
        return super().run_local(session, tokens, keep)
