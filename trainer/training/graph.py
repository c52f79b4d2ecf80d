"""The graph of one update, and of the forward pass that shares its variables."""

from __future__ import annotations

import dataclasses
from typing import NamedTuple

import numpy as np

from trainer.errors import UsageError
from trainer.inference.forward import Forward
from trainer.machine.quiet import tf
from trainer.nn import tuning
from trainer.nn.batch import MicroBatch
from trainer.nn.compiled.model import model_for
from trainer.nn.inputs import Feed, Targets
from trainer.nn.parameters import Parameter, Parameters
from trainer.nn.passes import Backward
from trainer.tasks.base import BatchLossTask
from trainer.training.gradient_cache import GradientCache
from trainer.training.job import Learning
from trainer.training.update import CompiledUpdate, Passes, PlainUpdate
from trainer.training.window import Window


class UsedWords(NamedTuple):
    """Only these rows of the word table are exchanged."""

    rows: tf.Tensor  # those that the global batch uses
    places: tf.Tensor  # [tokens] each token's row of the gradient


class TrainingGraph:
    """The word table's gradient has only the used rows in the plain graph, but all in a program."""

    def __init__(self, job: Learning) -> None:
        # The CRF and the LSTM have loops. The old kind adds no function to trace or inline.
        tf.compat.v1.disable_control_flow_v2()
        self._job, xla = job, job.tuning.xla
        self.config = job.config.with_vocab_size(len(job.words.ids))
        self.graph = tf.Graph()
        with self.graph.as_default():
            placeholder, window = tf.compat.v1.placeholder, Window() if xla else None
            self.seed = placeholder(tf.int32, [2], "seed")  # int32, as it is needed on the host
            self.loss_weight = placeholder(tf.float32, [], "loss_weight")
            words = (placeholder(tf.int64, [None], f"word_{name}") for name in UsedWords._fields)
            self.used_words, self.parameters = UsedWords(*words), Parameters()
            backward = self._backward(self.loss_weight * (window.loss_scale if window else 1.0))
            self.word_table = self.parameters.holding(self.config.word_embeddings)
            self.loss, self.gradients = backward.loss, self._with_word_rows(backward)
            tuned = tuning.for_inference(job.settings.machine, job.device, job.config, xla=xla)
            self.forward = Forward(
                self.config, self.parameters, job.task.scorer.infer, tuned, job.words.renumber
            )
            passes = Passes(
                tf.where(self.loss_weight > 0, self.loss, 0.0),
                self.gradients,
                {} if job.task.USES_ALL_WORDS else {self.word_table: self.used_words.rows},
                [self.cache.outputs] if self.cache else [],
            )
            self.update: CompiledUpdate | PlainUpdate = (
                CompiledUpdate(job, passes, window, self.parameters.copies)
                if window
                else PlainUpdate(job, passes)
            )
            self.optimiser, self.average = self.update.optimiser, self.update.average

    def feed(self, batch: MicroBatch, word_rows: np.ndarray, step: int) -> Feed:
        ids = self._job.words.renumber[batch.tokens.ids]
        batch = dataclasses.replace(batch, tokens=dataclasses.replace(batch.tokens, ids=ids))
        places = batch.per_token(ids) if batch.shape else word_rows.searchsorted(ids)
        feed = self.model.feed(batch) | {self.seed: [self._job.settings.optimiser.seed, step]}
        return feed | dict(zip(self.used_words, (word_rows, places), strict=True))

    def _backward(self, scale: tf.Tensor) -> Backward:
        job, length = self._job, self._job.task.card.max_length
        examples = job.examples(np.arange(1), 0)
        given = self.config, self.parameters, job.tuning, examples.micro_batch(np.arange(1))
        self.model = model_for(*given, self.seed, length, job.settings.model.freeze_layers)
        self.cache: GradientCache | None = None
        if not isinstance(job.task, BatchLossTask):
            return self.model.backward(
                lambda encoder: job.loss(encoder, Targets(encoder.inputs)), scale, self._is_trained
            )
        self.cache = GradientCache(job.task, job.ranks, job.global_batch(np.arange(1), 0))
        found = self.model.backward(self.cache.terms, scale, self._is_trained)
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
            every, width = self.config.word_embeddings.shape
            count = every if self._job.tuning.xla else tf.size(rows)
            summed = tf.math.unsorted_segment_sum(backward.word_gradients, places, count)
            summed.set_shape([None, width])
            from_head = gradients.pop(self.word_table, None)  # Then `rows` has every row.
            gradients[self.word_table] = summed if from_head is None else from_head + summed
        return gradients
