"""A run's fixed facts, the same on every rank. Each user takes the smallest class that it needs."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from trainer.data.batches import BatchPlan
from trainer.data.corpus import Corpus, Split
from trainer.distributed.ranks import Ranks
from trainer.machine.device import Device
from trainer.machine.quiet import tf
from trainer.models.pretrained import Pretrained
from trainer.nn.architecture import Architecture
from trainer.nn.compiled import choice as xla
from trainer.nn.encoder import Encoder
from trainer.nn.tuning import Tuning
from trainer.tasks.base import Examples, GlobalBatch, Student, Task
from trainer.tasks.card import Card
from trainer.training.settings import TrainSettings
from trainer.training.teacher import Teacher
from trainer.training.words import WordRows


@dataclass(frozen=True)
class Compute:
    """Where and how the run computes: for the update and the teacher."""

    settings: TrainSettings  # with the defaults that depend on the model and the data filled in
    ranks: Ranks
    device: Device
    tuning: Tuning


@dataclass(frozen=True)
class Learning(Compute):
    """And what its steps learn from: for the batches, the graph and the steppers."""

    pretrained: Pretrained
    corpus: Corpus
    task: Task
    plan: BatchPlan
    steps: int
    words: WordRows
    teacher: Teacher | None

    @property
    def config(self) -> Architecture:
        return self.pretrained.config

    @property
    def training_splits(self) -> dict[str, Split]:
        """The plan numbers their rows one after the other."""
        return self.teacher.splits if self.teacher else {"train": self.corpus.trained}

    def global_batch(self, rows: np.ndarray, epoch: int) -> GlobalBatch:
        seed = self.settings.optimiser.seed
        if self.teacher and isinstance(self.task, Student):
            return self.teacher.global_batch(self.task, rows, seed, epoch)
        return self.task.global_batch(self.corpus.trained, rows, seed, epoch)

    def examples(self, rows: np.ndarray, epoch: int) -> Examples:
        return self.global_batch(rows, epoch).whole()

    def loss(self, encoder: Encoder, targets: Mapping[str, tf.Tensor]) -> tf.Tensor:
        if self.teacher and isinstance(self.task, Student):
            return self.teacher.loss(self.task, encoder, targets)
        return self.task.loss(encoder, targets)


@dataclass(frozen=True)
class Job(Learning):
    """And how it starts, is judged and is described: for the loop and the run folder."""

    earlier: Card | None  # of the model that it starts from, if that has a head
    keeps_head: bool  # whether its head goes on from that model's
    compiling: xla.Choice
    is_demo: bool
    automatic: tuple[str, ...]  # the settings that the command left to the trainer

    @property
    def metric(self) -> str:
        return self.settings.run.best_metric or self.task.scorer.names[0]

    @property
    def starts_trained(self) -> bool:
        """Whether the starting model can already do the task, and so may be the best."""
        return self.task.scorer.SCORES_UNTRAINED or self.keeps_head

    @property
    def eval_every(self) -> int:
        return self.settings.run.eval_every or self.plan.steps_per_epoch

    def evaluates_at(self, step: int) -> bool:
        return self.corpus.dev is not None and (step % self.eval_every == 0 or step == self.steps)


def evaluated(task: Task, corpus: Corpus) -> list[Split]:
    """All that the encoder reads to score dev and test."""
    return [part for split in corpus.scored.values() for part in task.scorer.encoded(split)]
