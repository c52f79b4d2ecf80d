"""Several ranks, through Horovod. No other module of the trainer imports it."""

from __future__ import annotations

import contextlib
import io
import os
import pickle
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from types import SimpleNamespace
from typing import Any, NoReturn, TypeVar

import numpy as np

from trainer import console, launcher
from trainer.distributed.ranks import Ranks
from trainer.distributed.session import explained
from trainer.distributed.watchdog import Watchdog
from trainer.errors import TrainerError, UsageError
from trainer.machine.quiet import muted, replaced, tf

_NO_KERAS_LAYER = SimpleNamespace(SyncBatchNormalization=None)
with muted(), replaced("horovod.tensorflow.sync_batch_norm", _NO_KERAS_LAYER):
    import horovod.tensorflow as hvd

T = TypeVar("T")
_START_SECONDS = 300  # Ranks may be this far apart in loading TensorFlow.


class HorovodRanks(Ranks):
    def __init__(self, watchdog: Watchdog) -> None:
        super().__init__(watchdog)
        with watchdog.watching("the other ranks to start", at_least=_START_SECONDS):
            hvd.init()
        self.rank, self.size = hvd.rank(), hvd.size()
        self.local_rank, self.local_size = hvd.local_rank(), hvd.local_size()
        if self.size != launcher.launched_size():
            raise RuntimeError(f"it sees {self.size}: was it built without this launcher's MPI?")
        self.transport = "Gloo" if hvd.gloo_enabled() else "MPI"
        self._agreed: TrainerError | None = None
        with tf.Graph().as_default() as graph:
            self._mine = tf.compat.v1.placeholder(tf.uint8, [None])
            self._all = hvd.allgather(self._mine, name="objects")
        config = tf.compat.v1.ConfigProto(device_count={"GPU": 0})
        with muted():
            self._session = tf.compat.v1.Session(graph=graph, config=config)
            self.gather(None)

    def gather(self, value: T) -> list[T]:
        data = np.frombuffer(pickle.dumps(value, pickle.HIGHEST_PROTOCOL), np.uint8)
        with self.watchdog.watching("the other ranks"), explained():
            joined = self._session.run(self._all, {self._mine: data})
        stream = io.BytesIO(joined)
        return [pickle.load(stream) for _ in range(self.size)]

    def together(self, work: Callable[[], T]) -> T:
        # While the work runs, a thread answers a roll call each second. So slow work is never
        # taken for a dead rank, and a dead rank is still noticed.
        outcome: Future[TrainerError | None] = Future()
        verdict: Future[list[TrainerError | None]] = Future()
        threading.Thread(target=self._roll_call, args=(outcome, verdict), daemon=True).start()
        try:
            result = work()
            outcome.set_result(None)
        except TrainerError as error:
            kind = UsageError if isinstance(error, UsageError) else TrainerError
            outcome.set_result(kind(str(error)))
        errors = verdict.result()
        if not any(errors):
            return result
        rank, first = next((rank, error) for rank, error in enumerate(errors) if error)
        self._agreed = type(first)(f"on rank {rank}: {first}") if rank else first
        raise self._agreed

    def summed(self, tensor: Any, name: str) -> Any:
        return hvd.allreduce(tensor, op=hvd.Sum, name=name)

    def broadcast(self, tensor: Any, name: str) -> Any:
        return hvd.broadcast(tensor, root_rank=0, name=name)

    def allreduce(self, tensors: Sequence[Any], name: str, compress: bool) -> Sequence[Any]:
        compression = _ScaledHalves if compress else hvd.Compression.none
        with tf.name_scope(name):
            summed = hvd.grouped_allreduce(list(tensors), op=hvd.Sum, compression=compression)
        for total, tensor in zip(summed, tensors, strict=True):
            total.set_shape(tensor.shape)
        return summed

    def leave(self, error: TrainerError) -> int:
        if error is self._agreed:
            console.say(f"error: {error}")
            with contextlib.suppress(TrainerError):
                self.gather(None)  # The first rank to exit gets all killed: let rank 0 finish.
            return error.exit_code
        self._abandon(error)

    def _abandon(self, error: TrainerError) -> NoReturn:
        """Only this rank knows. An orderly shutdown would wait for the others, so skip it."""
        console.say(f"error: on rank {self.rank}: {error}", any_rank=True)
        os._exit(error.exit_code)

    def _roll_call(
        self, outcome: Future[TrainerError | None], verdict: Future[list[TrainerError | None]]
    ) -> None:
        while True:
            try:
                answer = (True, outcome.result(timeout=1))
            except TimeoutError:
                answer = (False, None)
            try:
                answers = self.gather(answer)
            except TrainerError as error:
                self._abandon(error)
            if all(done for done, _ in answers):
                return verdict.set_result([error for _, error in answers])


class _ScaledHalves:
    """fp16 compression that cannot overflow. Horovod's own is a bare cast.

    The ranks first sum their largest magnitudes, which bounds every partial sum, and scale that
    bound to half of fp16's range. A gradient that is not finite stays so.
    """

    @staticmethod
    def compress(tensor: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        bound = hvd.allreduce(tf.reduce_max(tf.abs(tensor)), op=hvd.Sum)
        unit = tf.maximum(bound, 1e-30) / 2**15
        return tf.cast(tensor / unit, tf.float16), unit

    @staticmethod
    def decompress(tensor: tf.Tensor, unit: tf.Tensor) -> tf.Tensor:
        return tf.cast(tensor, tf.float32) * unit
