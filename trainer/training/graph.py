"""The graph of one update, and of the forward pass that shares its variables."""

from __future__ import annotations

import dataclasses
import functools
import time
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from trainer.errors import UsageError
from trainer.machine.quiet import tf
from trainer.nn import dropout, tuning
from trainer.nn.batch import MicroBatch
from trainer.nn.compiled.buffers import Packed, placeholders
from trainer.nn.compiled.model import CompiledModel
from trainer.nn.inputs import Feed, Targets
from trainer.nn.parameters import Parameter, Parameters
from trainer.nn.passes import Backward, PlainModel
from trainer.serving.forward import Forward
from trainer.tasks.base import BatchLossTask, Examples
from trainer.training.accumulator import Accumulator
from trainer.training.average import Average
from trainer.training.gradient_cache import GradientCache
from trainer.training.job import Job
from trainer.training.optimiser import optimiser_class

_BUCKET_WEIGHTS = 6_000_000  # About a layer of BERT-base: its exchange overlaps the next layer.


class UsedWords(NamedTuple):
    """Only these rows of the word table are accumulated and exchanged."""

    rows: tf.Tensor  # those that the global batch uses
    places: tf.Tensor  # [tokens] each token's place in `rows`


class TrainingGraph:
    def __init__(self, job: Job) -> None:
        # The CRF and the LSTM have loops. The old kind adds no function to trace or inline.
        tf.compat.v1.disable_control_flow_v2()
        self._job = job
        self.config = job.config.with_vocab_size(len(job.words.ids))
        self.graph = tf.Graph()
        with self.graph.as_default():
            self.parameters = Parameters()
            backward = self._build_passes()
            self.word_table = self.parameters.holding(self.config.word_embeddings)
            self.loss, self.gradients = backward.loss, self._with_word_rows(backward)
            self._build_update()
            machine, xla = job.settings.machine, job.tuning.xla
            tuned = tuning.for_inference(machine, job.device, job.config, xla=xla)
            self.forward = Forward(
                self.config, self.parameters, job.task.infer_labelled, tuned, job.words.renumber
            )

    def feeds(self, batch: MicroBatch, word_rows: np.ndarray, step: int) -> tuple[Feed, Feed]:
        """What to feed `stage` ahead of time, if anything, and what to feed the step itself."""
        ids = self._job.words.renumber[batch.tokens.ids]
        batch = dataclasses.replace(batch, tokens=dataclasses.replace(batch.tokens, ids=ids))
        words = [word_rows, batch.per_token(word_rows.searchsorted(ids))]
        feed = self.model.feed(batch) | {self.seed: [self._job.settings.optimiser.seed, step]}
        if not isinstance(self.model, CompiledModel):
            return {}, feed | dict(zip(self.used_words, words, strict=True))
        *buffers, layout = self.model.buffers.pack(batch)
        staged = dict(zip(self._to_stage, [*buffers, *words], strict=True))
        return staged, feed | {self.packed.layout: layout}

    def _build_passes(self) -> Backward:
        job, placeholder = self._job, tf.compat.v1.placeholder
        examples = job.examples(np.arange(1), 0)
        sample = examples.micro_batch(np.arange(1))
        self.seed = placeholder(tf.int32, [2], "seed")  # int32, as it is needed on the host
        self.loss_weight = placeholder(tf.float32, [], "loss_weight")
        self.tables = dropout.draw_tables(self.config, self.seed, job.task.card.max_length)
        words = [placeholder(tf.int64, [None], f"word_{name}") for name in UsedWords._fields]
        built = self.config, self.parameters, job.tuning, sample
        self.model: CompiledModel | PlainModel
        if job.tuning.xla:
            *buffers, layout = placeholders()
            self._to_stage = [*buffers, *words]
            self.stage, (integers, floats, *words) = _staged(self._to_stage)
            self.packed = Packed(integers, floats, layout)
            self.model = CompiledModel(*built, self.packed, self.tables)
        else:
            self.model = PlainModel(*built, self.tables)
        self.used_words = UsedWords(*words)
        self.cache: GradientCache | None = None
        if isinstance(job.task, BatchLossTask):
            return self._backward_of_batch_loss(job.task, examples)
        return self.model.backward(
            lambda encoder: job.loss(encoder, Targets(encoder.inputs)),
            self.loss_weight,
            self._is_trained,
        )

    def _backward_of_batch_loss(self, task: BatchLossTask, sample: Examples) -> Backward:
        self.cache = GradientCache(task, self._job.ranks, sample)
        backward = self.model.backward
        if isinstance(self.model, CompiledModel):  # No program can hold the ranks' exchange.
            backward = functools.partial(self.model.backward, compile_head=False)
        found = backward(self.cache.terms, self.loss_weight, self._is_trained)
        if not found.gradients:
            raise UsageError("--freeze-layers leaves no weight to train in this task. Lower it.")
        return found._replace(loss=self.cache.loss)

    def _is_trained(self, parameter: Parameter) -> bool:
        frozen, depth = self._job.settings.model.freeze_layers, parameter.weights[0].depth
        return frozen is None or depth is None or depth > frozen

    def _with_word_rows(self, backward: Backward) -> dict[Parameter, tf.Tensor]:
        """Add the word table's gradient, which is the last that the backward pass yields."""
        gradients, (rows, places) = dict(backward.gradients), self.used_words
        if backward.word_gradients is not None:
            summed = tf.math.unsorted_segment_sum(backward.word_gradients, places, tf.size(rows))
            summed.set_shape([None, self.config.word_embeddings.shape[1]])
            from_head = gradients.pop(self.word_table, None)  # Then `rows` has every row.
            gradients[self.word_table] = summed if from_head is None else from_head + summed
        return gradients

    def _build_update(self) -> None:
        job, ranks, settings = self._job, self._job.ranks, self._job.settings.optimiser
        self.accumulator = Accumulator(list(self.gradients.values()))
        totals = dict(zip(self.gradients, self.accumulator.totals, strict=True))
        self.reduced: dict[Parameter, tf.Tensor] = {}
        for number, bucket in enumerate(self._buckets(totals)):
            name, mine = f"gradients_{number}", [totals[parameter] for parameter in bucket]
            summed = ranks.allreduce(mine, name, settings.compress_gradients)
            self.reduced |= zip(bucket, summed, strict=True)

        alike = ranks.size == ranks.local_size and job.device.kind == "cpu"
        agreed = tf.identity if alike else lambda norm: ranks.broadcast(norm, "norm")
        rows = {} if job.task.USES_ALL_WORDS else {self.word_table: self.used_words.rows}
        self.optimiser = optimiser_class(job.tuning)(settings, self.reduced, rows, agreed)
        self.average = Average(self.optimiser.trained, settings.ema_decay)

        # The loss of earlier micro-batches, and this rank's requests to stop and to save, are
        # summed with the last one's loss. So ranks decide together with no further collective.
        self.status = tf.compat.v1.placeholder(tf.float32, [3], "status")
        counted = tf.where(self.loss_weight > 0, self.loss, 0.0)
        self.summed_status = ranks.summed(self.status + tf.pad([counted], [[0, 2]]), "status")
        self.times = [self._time_after(each.values()) for each in (totals, self.reduced)]

    def _buckets(self, gradients: Mapping[Parameter, tf.Tensor]) -> list[list[Parameter]]:
        """Neighbours in the backward pass. The word rows go alone, as their number changes."""
        buckets: list[list[Parameter]] = []
        size = _BUCKET_WEIGHTS
        for parameter in gradients:
            # A GPU would copy a bucket's tensors together and apart, so a whole layer goes alone.
            count = parameter.value.shape.num_elements()
            if max(size, count) >= _BUCKET_WEIGHTS or parameter is self.word_table:
                buckets.append([])
                size = 0
            buckets[-1].append(parameter)
            size += count
        return buckets

    def _time_after(self, tensors: Iterable[tf.Tensor]) -> tf.Tensor:
        with tf.control_dependencies([tf.group(list(tensors))]), tf.device("/cpu:0"):
            if self._job.settings.machine.deterministic:  # TensorFlow then refuses its own clock.
                return tf.compat.v1.py_func(time.time, [], tf.float64)
            return tf.timestamp()


def _staged(arrays: Sequence[tf.Tensor]) -> tuple[tf.Operation, list[tf.Tensor]]:
    """A queue on the device: the op that copies `arrays` into it, and the oldest entry."""
    put = tf.raw_ops.Stage(values=arrays, shared_name="micro_batches")
    oldest = tf.raw_ops.Unstage(dtypes=[x.dtype for x in arrays], shared_name="micro_batches")
    for staged, array in zip(oldest, arrays, strict=True):
        staged.set_shape(array.shape)
    return put, oldest
