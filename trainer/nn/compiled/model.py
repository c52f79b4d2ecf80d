"""The forward and backward pass over micro-batches with filler, for a `Plan` to compile."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from trainer.machine.quiet import tf
from trainer.nn.architecture import Architecture
from trainer.nn.batch import MicroBatch, Shape
from trainer.nn.compiled.dropout import ProgramDropout, uniform
from trainer.nn.compiled.encoder import ProgramEncoder
from trainer.nn.compiled.fused import KernelEncoder
from trainer.nn.dropout import Tables, draw_tables
from trainer.nn.encoder import Encoder
from trainer.nn.inputs import real_terms
from trainer.nn.parameters import Parameters
from trainer.nn.passes import Backward, Head, IsTrained, PlainModel
from trainer.nn.tuning import Tuning


class CompiledModel(PlainModel):
    """The encoder's biases and norms share one variable, and those of its `frozen` layers another.

    A step then takes a few kernels for all of them, and not a few for each.
    """

    def __init__(
        self,
        config: Architecture,
        parameters: Parameters,
        tuning: Tuning,
        sample: MicroBatch,
        tables: Tables | None = None,
        frozen: int | None = None,
    ) -> None:
        vectors = [w for w in config.weights() if len(w.shape) == 1 and w not in parameters]
        trained = [w for w in vectors if frozen is None or (w.depth or 0) > frozen]
        for weights in filter(None, (trained, [w for w in vectors if w not in trained])):
            parameters.pool(weights)
        size = len(sample.tokens.ids)
        sample = replace(sample, shape=Shape(size, size, size, 1, size))
        super().__init__(config, parameters, tuning, sample, tables)

    def forward(self, head: Head) -> tf.Tensor:
        """The head's output, perhaps with filler after the real entries."""
        with _loops_as_single_ops():
            return super().forward(head)

    def backward(self, terms: Head, scale: tf.Tensor, is_trained: IsTrained) -> Backward:
        def without_filler(encoder: Encoder) -> tf.Tensor:
            found = terms(encoder)
            sums = tf.reduce_sum(found, tf.range(1, tf.rank(found)))
            return tf.where(encoder.inputs(real_terms) > 0, sums, 0.0)

        with _loops_as_single_ops():
            loss, gradients, words = super().backward(without_filler, scale, is_trained)
        if isinstance(self._encoder, KernelEncoder):
            for pool, gradient in self._encoder.vector_gradients(is_trained).items():
                gradients[pool] = gradients[pool] + gradient if pool in gradients else gradient
        return Backward(loss, gradients, words)

    def _encoder_for(self, config: Architecture, tuning: Tuning, tables: Tables | None) -> Encoder:
        masks = None if tables is None else ProgramDropout(config, tables, self._inputs)
        kind = KernelEncoder if tuning.covers_layers(config) else ProgramEncoder
        tuning = replace(tuning, buckets=1, cpu_kernels=False)
        return kind(config, self._parameters, self._inputs, tuning, masks)


def model_for(
    config: Architecture,
    parameters: Parameters,
    tuning: Tuning,
    sample: MicroBatch,
    seed: tf.Tensor | None = None,
    max_length: int = 0,
    frozen: int | None = None,
) -> PlainModel:
    """Plain or compiled, as `tuning` says. With a `seed`, it has dropout for up to `max_length`."""
    drawn = [uniform] * tuning.xla
    tables = None if seed is None else draw_tables(config, seed, max_length, *drawn)
    given = config, parameters, tuning, sample, tables
    return CompiledModel(*given, frozen) if tuning.xla else PlainModel(*given)


@contextmanager
def _loops_as_single_ops() -> Iterator[None]:
    """Only those can be copied. The plain graph's loops are of the old kind."""
    was_on = tf.compat.v1.control_flow_v2_enabled()
    tf.compat.v1.enable_control_flow_v2()
    yield
    if not was_on:
        tf.compat.v1.disable_control_flow_v2()
