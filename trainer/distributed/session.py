"""A TensorFlow session on this rank's device, whose failures and stalls become messages."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from trainer.distributed.ranks import Ranks
from trainer.errors import TrainerError, UsageError
from trainer.machine.device import Device
from trainer.machine.quiet import muted, tf

_COMPILE_SECONDS = 3600  # A call that compiles is taken for stuck only after this long.
# Collections of a graph
COMPILED = "compiled"  # It is not empty if the graph is run as XLA programs.
DERIVED = "derived_variables"  # the ops that compute variables from those that are loaded


class Session:
    def __init__(self, graph: tf.Graph, device: Device, ranks: Ranks) -> None:
        config = tf.compat.v1.ConfigProto(device_count={"GPU": int(device.kind == "gpu")})
        if device.kind == "gpu":
            config.gpu_options.visible_device_list = device.visible
            config.gpu_options.allow_growth = True  # NCCL needs some memory too.
        if compiled := bool(graph.get_collection(COMPILED)):
            os.environ["TF_SYNC_ON_FINISH"] = "0"  # A run that fetches nothing waits for nothing.
        if device.kind == "cpu" or compiled:
            # The CPU graph gains nothing from rewriting, which delays the first step and fuses
            # matmuls with their biases into a slower kernel. XLA does its own.
            config.graph_options.rewrite_options.disable_meta_optimizer = True
            config.graph_options.optimizer_options.opt_level = tf.compat.v1.OptimizerOptions.L0
        self.graph, self.ranks, self.device = graph, ranks, device
        self.compile_seconds = 0.0
        self._compiling = False
        self._has_run: set[Any] = set()
        with muted():
            self._session = tf.compat.v1.Session(graph=graph, config=config)

    def run(
        self, what: str, fetches: Any, feed: Any = None, tokens: int = 0, trace: Any = None
    ) -> Any:
        """`what` and `tokens` are for messages. A `RunMetadata` as `trace` gets a profile."""
        full = tf.compat.v1.RunOptions.FULL_TRACE
        options = None if trace is None else tf.compat.v1.RunOptions(trace_level=full)
        at_least = _COMPILE_SECONDS if self._compiling or self._loads_kernels(fetches) else 0
        with self.ranks.watchdog.watching(what, at_least), explained(tokens):
            return self._session.run(fetches, feed, options, trace)

    @contextmanager
    def compiling(self) -> Iterator[None]:
        """Runs in this block are timed, and --stall-timeout does not apply to them."""
        began, self._compiling = time.perf_counter(), True
        try:
            yield
        finally:
            self._compiling = False
            self.compile_seconds += time.perf_counter() - began

    def _loads_kernels(self, fetches: Any) -> bool:
        """Whether this is the first run of some ops, on a card that compiles their kernels."""
        if not self.device.compiles_kernels:
            return False
        names = {fetch.name for fetch in tf.nest.flatten(fetches)}
        is_first = not names <= self._has_run
        self._has_run |= names
        return is_first

    def load(
        self, variables: Sequence[tf.Variable], values: Sequence[Any] | None, alike: bool = True
    ) -> None:
        """Give rank 0's variables its `values`. The others pass None, and get the same or zero."""
        with self.graph.as_default():
            starts = [variable.initial_value for variable in variables]
        feed = None if values is None else dict(zip(starts, values, strict=True))
        setters = [variable.initializer for variable in variables]
        self.ranks.together(lambda: self.run("the weights to load", setters, feed))
        if alike and self.ranks.size > 1:
            with self.graph.as_default():
                copies = [
                    each.assign(self.ranks.broadcast(each.read_value(), "start"), read_value=False)
                    for each in variables
                ]
            self.run("rank 0's weights", copies)
        self.derive()

    def derive(self) -> None:
        """Call it when the weights have changed by other means than an update."""
        if ops := self.graph.get_collection(DERIVED):
            self.run("copies of the weights", ops)

    def close(self) -> None:
        self._session.close()


@contextmanager
def explained(tokens: int = 0) -> Iterator[None]:
    try:
        yield
    except tf.errors.ResourceExhaustedError:
        if not tokens:
            raise UsageError(
                "the model does not fit in this device's memory. Free the device, or use a "
                "smaller --model or fewer --layers."
            ) from None
        raise UsageError(
            f"out of memory while computing {tokens:,} tokens at once. Add --token-cap "
            f"{max(1, tokens // 2)} to work in smaller micro-batches, with the same result."
        ) from None
    except tf.errors.OpError as error:
        if nccl := re.search(r"(?m)\bnccl\w* failed.*?(?=\s*\[\[|$)", error.message, re.IGNORECASE):
            raise TrainerError(
                f"the GPUs could not exchange data: {nccl[0].rstrip('. ')}. Run again with "
                "NCCL_DEBUG=WARN for the details, or run `trainer doctor` under the launcher."
            ) from None
        if "Horovod" not in error.message and "gloo" not in error.message:
            raise
        raise TrainerError(
            "another rank has stopped, or the network to it is down. Run the same command again."
        ) from None
