"""The forward and backward pass as calls of compiled programs.

All layers share one forward and one backward program, which keeps compiling short. Each layer's
gradient leaves its call as one tensor, so its exchange overlaps the layers below.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from trainer.machine.quiet import tf
from trainer.nn.architecture import Architecture
from trainer.nn.batch import MicroBatch, Shape
from trainer.nn.compiled.attention import PackedAttention, PackedDropout
from trainer.nn.compiled.buffers import Buffers, Packed, PackedInputs
from trainer.nn.compiled.program import Program
from trainer.nn.compiled.trace import Trace
from trainer.nn.dropout import Dropout, NoDropout, Tables
from trainer.nn.encoder import Encoder
from trainer.nn.inputs import Feed, Inputs, real_terms
from trainer.nn.parameters import Parameter, Parameters
from trainer.nn.passes import Backward, Head, IsTrained
from trainer.nn.tuning import Tuning


@dataclass
class _Stage:
    """The embeddings, a layer or the head."""

    name: str
    trace: Trace
    x: tf.Tensor  # in the trace. For the embeddings, the word vectors.
    y: tf.Tensor


@dataclass
class _Programs:
    forward: Program
    backward: Program | None = None
    saved: list[str] = field(default_factory=list)  # the forward program's outputs after the first


class CompiledModel:
    """Adds one pass to the current graph: call either `forward` or `backward`.

    `packed` has the tensors that bring `buffers.pack(micro_batch)`. A head with loops is not
    compiled, but runs beside the programs, on the arrays that `feed` gives.
    """

    def __init__(
        self,
        config: Architecture,
        parameters: Parameters,
        tuning: Tuning,
        sample: MicroBatch,
        packed: Packed,
        tables: Tables | None = None,
    ) -> None:
        self._config, self._parameters, self._tuning = config, parameters, tuning
        self._packed, self._tables = packed, tables
        self.buffers = Buffers(replace(sample, shape=_holding(sample)))
        self._beside = Inputs(sample)
        self._programs: dict[tuple[bytes, bool], _Programs] = {}
        parameters.get(config.word_embeddings)  # A variable of its own, as it is updated by rows.
        for weight in config.shared_weights():  # Or the first layer would need its own programs.
            parameters.get(weight)

    def feed(self, batch: MicroBatch) -> Feed:
        return self._beside.feed(replace(batch, shape=None))

    def forward(self, head: Head) -> tf.Tensor:
        """The head's output, perhaps with filler after the real entries."""
        x, _ = self._encode(lambda parameter: False)
        if stage := self._head(head, x):
            program = stage.trace.program("predict_head", [stage.y])
            return program(stage.trace.arguments).op.outputs[0]
        return head(self._encoder_beside(x))

    def backward(
        self, terms: Head, scale: tf.Tensor, is_trained: IsTrained, compile_head: bool = True
    ) -> Backward:
        """The sum of the loss's `terms`, and the gradients of `scale` times that."""
        x, stages = self._encode(is_trained)
        loss, dy, gradients = self._loss(terms, x, scale, is_trained, compile_head)
        for stage, programs in reversed(stages):
            if programs.backward is None:
                return Backward(loss, gradients, None)
            dy, *found = programs.backward(stage.trace.arguments | {"dy": dy}).op.outputs
            for parameter, gradient in zip(self._trained(stage, is_trained), found, strict=True):
                from_above = gradients.pop(parameter, None)
                gradients[parameter] = gradient if from_above is None else from_above + gradient
        return Backward(loss, gradients, dy)

    def _encode(self, is_trained: IsTrained) -> tuple[tf.Tensor, list[tuple[_Stage, _Programs]]]:
        config, x, stages = self._config, None, []
        for number in range(-1, config.num_hidden_layers):
            trace = Trace(self._parameters)
            with trace.graph.as_default():
                net = self._encoder(trace, self.buffers)
                if x is None:
                    stage = _Stage("embeddings", trace, net.words(), config.embed(net, net.words()))
                else:
                    given = trace.argument("x", x)
                    stage = _Stage("layer", trace, given, config.layer(net, number, given))
            trace.commit()
            # The lowest layers are the ones that can be frozen.
            key = trace.fingerprint(), bool(self._trained(stage, is_trained))
            if key not in self._programs:
                self._programs[key] = self._cut(stage, is_trained)
            programs = self._programs[key]
            with tf.name_scope(f"layer_{number}" if number >= 0 else "embeddings"):
                x, *saved = programs.forward(trace.arguments).op.outputs
            x.set_shape([None, config.hidden_size])
            trace.arguments |= zip(programs.saved, saved, strict=True)
            stages.append((stage, programs))
        return x, stages

    def _cut(self, stage: _Stage, is_trained: IsTrained) -> _Programs:
        trace = stage.trace
        if not self._trained(stage, is_trained):
            return _Programs(trace.program(f"{stage.name}_forward", [stage.y]))
        forward = set(trace.graph.get_operations())
        dy = trace.placeholder("dy", tf.float32, [None, self._config.hidden_size])
        gradients = self._gradients(stage, dy, is_trained)
        saved = {f"saved_{n}": x for n, x in enumerate(trace.saved(gradients, forward))}
        return _Programs(
            trace.program(f"{stage.name}_forward", [stage.y, *saved.values()]),
            trace.program(f"{stage.name}_backward", gradients, saved),
            list(saved),
        )

    def _loss(
        self, terms: Head, x: tf.Tensor, scale: tf.Tensor, is_trained: IsTrained, compiled: bool
    ) -> tuple[tf.Tensor, tf.Tensor, dict[Parameter, tf.Tensor]]:
        def without_filler(encoder: Encoder) -> tf.Tensor:
            found = terms(encoder)
            sums = tf.reduce_sum(found, tf.range(1, tf.rank(found)))
            return tf.reduce_sum(tf.where(encoder.inputs(real_terms) > 0, sums, 0.0))

        if compiled and (stage := self._head(without_filler, x)):
            gradients = self._gradients(stage, stage.trace.argument("scale", scale), is_trained)
            program = stage.trace.program("head", [stage.y, *gradients])
            loss, dx, *found = program(stage.trace.arguments).op.outputs
            return loss, dx, dict(zip(self._trained(stage, is_trained), found, strict=True))
        loss = tf.reduce_sum(terms(self._encoder_beside(x)))
        trained = list(filter(is_trained, self._parameters))
        dx, *found = tf.gradients(loss, [x, *(each.value for each in trained)], scale)
        pairs = zip(trained, found, strict=True)
        return loss, dx, {each: tf.convert_to_tensor(g) for each, g in pairs if g is not None}

    def _head(self, head: Head, x: tf.Tensor) -> _Stage | None:
        """None, with nothing added to the graph or the buffers, if it cannot be compiled."""
        trace, buffers = Trace(self._parameters), self.buffers.copy()
        given = trace.argument("x", x)
        with trace.graph.as_default():
            stage = _Stage("head", trace, given, head(self._encoder(trace, buffers, given)))
        if trace.has_loops:
            return None
        self.buffers = buffers
        trace.commit()
        return stage

    def _trained(self, stage: _Stage, is_trained: IsTrained) -> dict[Parameter, list[tf.Tensor]]:
        """The embeddings' gradient stops at the word vectors, but a head's may reach the table."""
        reads = stage.trace.parameters()
        if stage.name == "embeddings":
            del reads[self._parameters.holding(self._config.word_embeddings)]
        return {parameter: used for parameter, used in reads.items() if is_trained(parameter)}

    def _gradients(self, stage: _Stage, dy: tf.Tensor, is_trained: IsTrained) -> list[tf.Tensor]:
        """With respect to the stage's input, and to each of its trained variables as a whole."""
        trained = self._trained(stage, is_trained)
        with stage.trace.graph.as_default():
            sources = [stage.x, *(read for reads in trained.values() for read in reads)]
            found = tf.gradients(stage.y, sources, dy, unconnected_gradients="zero")
            parts = map(tf.convert_to_tensor, found)
            return [next(parts)] + [
                _joined([next(parts) for _ in reads], parameter.value.shape)
                for parameter, reads in trained.items()
            ]

    def _encoder(self, trace: Trace, buffers: Buffers, output: tf.Tensor | None = None) -> Encoder:
        config = self._config
        packed = Packed(*map(trace.argument, Packed._fields, self._packed))
        inputs, masks = PackedInputs(buffers, packed), NoDropout(buckets=1)
        if self._tables is not None:
            named = self._tables.named().items()
            tables = {name: trace.argument(f"{name}_masks", x) for name, x in named}
            masks = PackedDropout(config, Tables.of(tables), inputs, trace.constant)
        tuning = replace(self._tuning, buckets=1, cpu_kernels=False)
        return Encoder(config, trace, inputs, tuning, masks, output, PackedAttention)

    def _encoder_beside(self, x: tf.Tensor) -> Encoder:
        config, inputs = self._config, self._beside
        masks = None if self._tables is None else Dropout(config, self._tables, inputs, buckets=1)
        real = x[: tf.shape(inputs(_token_rows))[0]]
        return Encoder(config, self._parameters, inputs, self._tuning, masks, real)


def _joined(parts: Sequence[tf.Tensor], shape: tf.TensorShape) -> tf.Tensor:
    return tf.reshape(tf.concat([tf.reshape(part, [-1]) for part in parts], 0), shape)


def _token_rows(batch: MicroBatch) -> object:
    return batch.token_rows


def _holding(sample: MicroBatch) -> Shape:
    size = len(sample.tokens.ids)
    return Shape(size, size, size, 1, size)
