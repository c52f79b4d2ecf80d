"""What an exported graph takes and gives: scores for each row, or tags for each word."""

from __future__ import annotations

import dataclasses

import numpy as np

from trainer.machine.quiet import tf
from trainer.serving.export.padded import NAMES, PaddedInputs
from trainer.text.tokens import Tokens, Words

Padded = dict[str, np.ndarray]  # a graph's inputs or outputs, by name


class Rows:
    inputs: tuple[str, ...] = NAMES
    outputs: tuple[str, ...] = ("scores",)

    def placeholders(self) -> PaddedInputs:
        return PaddedInputs()

    def served(self, inferred: tf.Tensor, inputs: PaddedInputs) -> list[tf.Tensor]:
        """The `outputs`, from what the head gives."""
        return [inferred]

    def inferred(self, outputs: Padded, inputs: Padded) -> np.ndarray:
        """The inverse of `served`."""
        return outputs["scores"]

    def tokens(self, inputs: Padded) -> Tokens:
        real = inputs["attention_mask"].astype(bool)
        ids, types = inputs["input_ids"][real], inputs["token_type_ids"][real]
        return Tokens(ids, types, real.sum(axis=1), np.ones(len(real), np.int64))


class TaggedWords(Rows):
    """Words are marked at their first pieces, and their tags come back in the same cells."""

    outputs = ("tags", "scores")

    def __init__(self, features: int) -> None:
        self._features = features
        self.inputs = (*NAMES, "word_mask", *["feature_ids"] * bool(features))

    def placeholders(self) -> PaddedInputs:
        return PaddedInputs(self._features)

    def served(self, inferred: tf.Tensor, inputs: PaddedInputs) -> list[tf.Tensor]:
        grid = tf.shape(inputs.placeholders["input_ids"], tf.int64)
        shape = tf.concat([grid, [inferred.shape[1]]], 0)
        tags, scores = tf.unstack(inferred, axis=2)
        tags, scores = (tf.scatter_nd(inputs.word_cells, x, shape) for x in (tags + 1, scores))
        return [tf.cast(tags, tf.int32) - 1, scores]

    def inferred(self, outputs: Padded, inputs: Padded) -> np.ndarray:
        marked = inputs["word_mask"].astype(bool)
        return np.stack([outputs[name][marked] for name in self.outputs], axis=2)

    def tokens(self, inputs: Padded) -> Tokens:
        """Padding is on the right, and there are no features."""
        marked = inputs["word_mask"].astype(bool)
        words = Words(marked.sum(axis=1), np.nonzero(marked)[1], np.zeros((marked.sum(), 0), int))
        return dataclasses.replace(super().tokens(inputs), words=words)
