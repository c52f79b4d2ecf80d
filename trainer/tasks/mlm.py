"""Further pretraining: predict hidden words, with BERT's own head and at those places alone."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from trainer.data.corpus import Split
from trainer.errors import UsageError
from trainer.machine.quiet import tf
from trainer.models.config import WORDS
from trainer.models.encoder import Encoder
from trainer.nn import blocks, heads
from trainer.nn.inputs import Inputs
from trainer.nn.layout import mix
from trainer.tasks.base import Draw, Examples, Task
from trainer.tasks.settings import RecipeSettings
from trainer.text.tokens import Tokens, spans

_HEAD = "cls.predictions"


class MaskedWords(Task):
    PRETRAINED = (f"{_HEAD}.transform.", f"{_HEAD}.bias")
    USES_ALL_WORDS = True

    def examples(self, split: Split, rows: np.ndarray, draw: Draw) -> Examples:
        keys = mix(np.array([draw.seed << 32 | draw.epoch], np.uint64)) + (rows.astype("u8") << 24)
        tokens = self._masked(split.take(rows), keys, self.recipe.mask_rate)
        assert tokens.targets is not None
        return Examples(tokens, {}, int((tokens.targets >= 0).sum()))

    def tokens(self, split: Split, rows: np.ndarray) -> Tokens:
        """A text always gets the same masks here, so losses compare across steps and models."""
        return self._masked(split.take(rows), split.text_hashes[rows], RecipeSettings.mask_rate)

    def loss(self, encoder: Encoder, targets: Inputs) -> tf.Tensor:
        return tf.reduce_sum(self._losses(encoder))

    def infer(self, encoder: Encoder) -> tf.Tensor:
        """[rows, 2] each row's summed loss, and its number of hidden tokens."""
        losses, inputs = self._losses(encoder), encoder.inputs
        both = tf.stack([losses, tf.ones_like(losses)], axis=1)
        rows = tf.gather(inputs["token_rows"], inputs["marked"])
        return tf.math.unsorted_segment_sum(both, rows, tf.shape(inputs["row_lengths"])[0])

    def records(self, outputs: np.ndarray, texts: Sequence[str] = ()) -> list[dict[str, Any]]:
        raise NotImplementedError("`TaskInfo.predicts` keeps every caller away")

    def metrics(self, outputs: np.ndarray, split: Split, rows: np.ndarray) -> dict[str, Any]:
        totals = outputs.sum(axis=0, dtype=float)
        return {"examples": len(rows), "loss": float(self.headline(totals))}

    def tallies(self, outputs: np.ndarray, split: Split, rows: np.ndarray) -> np.ndarray:
        return outputs

    def headline(self, totals: np.ndarray) -> np.ndarray:
        return totals[..., 0] / np.where(totals[..., 1] > 0, totals[..., 1], 1)

    def _losses(self, encoder: Encoder) -> tf.Tensor:
        config, add, inputs = encoder.config, encoder.parameters.add, encoder.inputs
        hidden = blocks.lookup(encoder.tokens(), inputs["marked"])
        x = heads.linear(encoder, f"{_HEAD}.transform.dense", hidden, config.hidden_size)
        x = blocks.activation(x, config.hidden_act, xla=False)
        norm = (f"{_HEAD}.transform.LayerNorm.{part}" for part in ("weight", "bias"))
        gain, shift = (add(name, config.hidden_size) for name in norm)
        x = blocks.norm(x, gain, shift, config.layer_norm_eps)
        bias = add(f"{_HEAD}.bias", config.vocab_size)
        logits = tf.cast(
            blocks.dense(x, encoder.parameters.get(WORDS), bias, encoder.dtype), "float32"
        )
        return tf.raw_ops.SparseSoftmaxCrossEntropyWithLogits(
            features=logits, labels=inputs["marks"]
        ).loss

    @cached_property
    def _pieces(self) -> tuple[np.ndarray, np.ndarray, int]:
        """Whether each piece continues a word, whether it may be hidden, and [MASK]'s id."""
        vocabulary = self.vocabulary
        assert vocabulary is not None
        if vocabulary.mask_id is None:
            raise UsageError("--task mlm needs a model whose vocabulary has [MASK]")
        return vocabulary.continues_word, ~vocabulary.is_special, vocabulary.mask_id

    def _masked(self, tokens: Tokens, row_keys: np.ndarray, rate: float) -> Tokens:
        """Hide whole words. Of their pieces, 80% become [MASK], 10% another piece, 10% stay."""
        continues, may_hide, mask = self._pieces
        ids, lengths = tokens.ids, tokens.row_lengths
        places = spans(np.zeros_like(lengths), lengths).astype(np.uint64)
        keys = mix(np.repeat(row_keys, lengths) + places)
        word_starts = np.maximum.accumulate(np.where(continues[ids], 0, np.arange(len(ids))))
        hidden = (_uniform(keys)[word_starts] < rate) & may_hide[ids]
        fate, others = _uniform(mix(keys)), np.flatnonzero(may_hide)
        other = others[mix(keys + 1) % len(others)]
        shown = np.where(hidden & (fate < 0.9), np.where(fate < 0.8, mask, other), ids)
        return dataclasses.replace(tokens, ids=shown, targets=np.where(hidden, ids, -1))


def _uniform(keys: np.ndarray) -> np.ndarray:
    return (keys >> 11) / 2.0**53
