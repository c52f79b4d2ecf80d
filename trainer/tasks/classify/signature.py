"""The export of a classifier that may abstain."""

from __future__ import annotations

from trainer.machine.quiet import tf
from trainer.nn.padded import PaddedInputs
from trainer.tasks.signature import Signature


class Abstaining(Signature):
    outputs = ("scores", "abstain")

    def __init__(self, threshold: float) -> None:
        self._threshold = threshold

    def served(self, inferred: tf.Tensor, inputs: PaddedInputs) -> list[tf.Tensor]:
        return [inferred, tf.reduce_max(inferred, axis=1) < self._threshold]
