"""Further pretraining: predict masked words, with the model's own masked language model head."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from trainer.data.ragged import portions
from trainer.errors import UsageError
from trainer.nn import ops, pooling
from trainer.nn.arrays import Array
from trainer.nn.batch import MicroBatch
from trainer.nn.hashing import mix
from trainer.tasks.base import Card, Encoder, Examples, Setup, Split, Task, tf
from trainer.tasks.exporter import Exporter
from trainer.tasks.mlm import Options
from trainer.tasks.scorer import Scorer
from trainer.text.tokens import Tokens, spans
from trainer.text.word_starts import WordStarts


class _MaskedTokens(NamedTuple):
    tokens: Array  # where they are
    ids: Array  # what they were
    rows: Array


def _masked_tokens(batch: MicroBatch) -> _MaskedTokens:
    assert batch.tokens.targets is not None
    tokens = np.flatnonzero(batch.tokens.targets >= 0)
    return _MaskedTokens(
        batch.per_selected(tokens),
        batch.per_selected(batch.tokens.targets[tokens].astype(np.int64)),
        batch.per_selected(batch.token_rows[tokens], batch.filler_row),
    )


@dataclasses.dataclass(frozen=True)
class _MaskScorer(Scorer):
    IS_SHARE = False

    masked: Callable[[Tokens, np.ndarray, float], Tokens]

    def tokens(self, split: Split, rows: np.ndarray) -> Tokens:
        """A text always gets the same masks here, so losses compare across steps and models."""
        return self.masked(split.take(rows), split.get("text_hash", rows), Options.mask_rate)

    def metrics(self, outputs: np.ndarray, split: Split, rows: np.ndarray) -> dict[str, Any]:
        return {"examples": len(rows), "loss": float(self.headline(outputs.sum(0, dtype=float)))}

    def statistics(self, outputs: np.ndarray, split: Split, rows: np.ndarray) -> np.ndarray:
        return outputs


class MaskedWords(Task):
    USES_ALL_WORDS = True

    def configure(self, setup: Setup) -> Card:
        setup.config.check_masked_lm(setup.model)
        return self.card

    def examples(self, split: Split, rows: np.ndarray, seed: int, epoch: int) -> Examples:
        tokens = self._masked(split.take(rows), _keys(rows, seed, epoch), self.options.mask_rate)
        assert tokens.targets is not None
        return Examples(tokens, {}, int((tokens.targets >= 0).sum()))

    def count(self, split: Split, rows: np.ndarray, seed: int, epoch: int) -> int:
        """Only hashing every token can tell. A portion at a time stays in the CPU's cache."""
        lengths, total = split.row_lengths[rows], 0
        for some in portions(lengths, 32_768):
            keys = _token_keys(_keys(rows[some], seed, epoch), lengths[some])
            ids = split.flat("id", rows[some]).astype(np.int64)
            total += int(np.count_nonzero(self._hidden(ids, keys, self.options.mask_rate)))
        return total

    def loss(self, encoder: Encoder, targets: Mapping[str, tf.Tensor]) -> tf.Tensor:
        return self._losses(encoder)

    def infer(self, encoder: Encoder) -> tf.Tensor:
        """[rows, 2] each row's summed loss, and its number of hidden tokens."""
        losses, inputs = self._losses(encoder), encoder.inputs
        both = tf.stack([losses, tf.ones_like(losses)], axis=1)
        rows = tf.shape(inputs(pooling.row_windows).counts)[0]
        return tf.math.unsorted_segment_sum(both, inputs(_masked_tokens).rows, rows + 1)[:-1]

    @cached_property
    def scorer(self) -> Scorer:
        return _MaskScorer(self.card, self.options, self.infer, self._masked)

    @property
    def exporter(self) -> Exporter:
        return Exporter(kind="masked_lm")

    def _losses(self, encoder: Encoder) -> tf.Tensor:
        masked = encoder.inputs(_masked_tokens)
        hidden = ops.lookup(encoder.tokens(), masked.tokens)
        logits = encoder.config.masked_lm_logits(encoder, hidden)
        return ops.cross_entropy(tf.cast(logits, tf.float32), masked.ids)

    @cached_property
    def _pieces(self) -> tuple[WordStarts, np.ndarray, int]:
        """Where words begin, whether each piece may be hidden, and the mask's id."""
        vocabulary = self.vocabulary
        assert vocabulary is not None
        if vocabulary.mask_id is None:
            raise UsageError("--task mlm needs a model whose vocabulary has a mask token")
        return WordStarts(vocabulary), ~vocabulary.is_special, vocabulary.mask_id

    def _masked(self, tokens: Tokens, row_keys: np.ndarray, rate: float) -> Tokens:
        """Hide whole words. Of their tokens, 80% become the mask, 10% another token, 10% stay."""
        _, may_hide, mask = self._pieces
        ids, keys = tokens.ids, _token_keys(row_keys, tokens.row_lengths)
        hidden = self._hidden(ids, keys, rate)
        fate, others = _uniform(mix(keys)), np.flatnonzero(may_hide)
        other = others[mix(keys + 1) % len(others)]
        shown = np.where(hidden & (fate < 0.9), np.where(fate < 0.8, mask, other), ids)
        return dataclasses.replace(tokens, ids=shown, targets=np.where(hidden, ids, -1))

    def _hidden(self, ids: np.ndarray, keys: np.ndarray, rate: float) -> np.ndarray:
        word_starts, may_hide, _ = self._pieces
        return (_uniform(keys) < rate)[word_starts(ids)] & may_hide[ids]


def _keys(rows: np.ndarray, seed: int, epoch: int) -> np.ndarray:
    return mix(np.array([seed << 32 | epoch], np.uint64)) + (rows.astype("u8") << 24)


def _token_keys(row_keys: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """A hash of each token's place plus its row's key."""
    return mix(spans(row_keys.view(np.int64), lengths).view(np.uint64))


def _uniform(keys: np.ndarray) -> np.ndarray:
    return (keys >> 11) / 2.0**53
