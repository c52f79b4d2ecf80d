"""The graph of one update, and of the forward pass that shares its variables."""

from __future__ import annotations

import operator
from collections.abc import Sequence

import numpy as np

from trainer.machine.quiet import tf
from trainer.models.config import WORDS, layer_name
from trainer.models.encoder import Encoder
from trainer.nn import tuning
from trainer.nn.dropout import Dropout
from trainer.nn.inputs import Inputs
from trainer.nn.layout import SAMPLE, Layout
from trainer.nn.parameters import Parameter, Parameters
from trainer.serving.forward import Forward
from trainer.tasks.base import Draw
from trainer.training.job import Job
from trainer.training.optimiser import AdamW

_GROUP_WEIGHTS = 6_000_000  # About a layer of BERT-base: its exchange overlaps the next layer.


class TrainingGraph:
    def __init__(self, job: Job) -> None:
        # Horovod wraps each group in a `cond`. The old kind adds no function to trace or inline.
        tf.compat.v1.disable_control_flow_v2()
        self._job = job
        self.graph = tf.Graph()
        with self.graph.as_default():
            self._build_loss()
            self._build_update()
            tuned = tuning.for_inference(job.settings.machine, job.device, job.config)
            self.forward = Forward(
                job.config, self.parameters, job.task.infer, tuned, job.words.renumber
            )

    def _build_loss(self) -> None:
        job, placeholder = self._job, tf.compat.v1.placeholder
        shapes = {WORDS: (len(job.words.ids), job.config.hidden_size)}
        self.parameters = Parameters(job.config, shapes)
        self.inputs = Inputs(Layout(SAMPLE, np.arange(1), job.config, job.tuning))
        sample = job.task.examples(job.corpus.train, np.arange(1), Draw(0, 0))
        self.targets = Inputs(sample.targets, operator.getitem)
        self.seed = placeholder(tf.int32, [2], "seed")  # int32, as it is needed on the host
        self.word_rows = placeholder(tf.int64, [None], "word_rows")  # that the global batch uses

        table = self.parameters.get(WORDS)
        self._words = table if job.task.USES_ALL_WORDS else tf.gather(table, self.word_rows)
        dropout = Dropout(self.inputs, job.config, self.seed, job.task.card.max_length)
        encoder = Encoder(
            job.config, self.parameters, self.inputs, job.tuning, dropout, self._words
        )
        self.loss = job.task.loss(encoder, self.targets)

    def _build_update(self) -> None:
        job, ranks, placeholder = self._job, self._job.ranks, tf.compat.v1.placeholder
        words, *_ = parameters = list(self.parameters)
        trained = [p for p in parameters if not _frozen(p, job.settings.model.freeze_layers)]
        gathered = {} if job.task.USES_ALL_WORDS else {words: (self._words, self.word_rows)}
        self.optimiser = AdamW(job.settings.optimiser, trained, gathered)
        compress = job.settings.optimiser.compress_gradients
        distributed = ranks.distributed(self.optimiser, _groups(trained), compress)

        self.loss_weight = placeholder(tf.float32, [], "loss_weight")
        reduced = distributed.compute_gradients(self.loss * self.loss_weight)
        alike = ranks.size == ranks.local_size and job.device.kind == "cpu"
        agreed = tf.identity if alike else lambda norm: ranks.broadcast(norm, "norm")
        self.update = self.optimiser.apply_gradients(reduced, agreed)

        # The loss of earlier pieces, and this rank's wishes to stop and to save, go round with
        # the last piece's loss. So ranks decide together without a collective of their own.
        self.notes = placeholder(tf.float32, [3], "notes")
        self.tally = ranks.summed(self.notes + tf.pad([self.loss], [[0, 2]]), "tally")
        computed = _time_after(self.optimiser.accumulator.totals)
        self.times = computed, _time_after([gradient for gradient, _ in reduced])


def _frozen(parameter: Parameter, layers: int | None) -> bool:
    if layers is None:
        return False
    prefixes = ("bert.embeddings.", *(f"{layer_name(number)}." for number in range(layers)))
    return parameter.names[0].startswith(prefixes)


def _groups(trained: Sequence[Parameter]) -> list[list[tf.Variable]]:
    """Neighbours in the backward pass. The word rows go alone, as their number keeps changing."""
    groups: list[list[tf.Variable]] = []
    size = _GROUP_WEIGHTS
    for parameter in reversed(trained):
        if size >= _GROUP_WEIGHTS or parameter.names == (WORDS,):
            groups.append([])
            size = 0
        groups[-1].append(parameter.variable)
        size += parameter.value.shape.num_elements()
    return groups


def _time_after(tensors: Sequence[tf.Tensor]) -> tf.Tensor:
    with tf.control_dependencies([tf.group(tensors)]), tf.device("/cpu:0"):
        return tf.timestamp()
