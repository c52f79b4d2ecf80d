"""What an exported graph of question answering takes and gives."""

from __future__ import annotations

import numpy as np
import tokenizers

from trainer.machine.quiet import tf
from trainer.nn.padded import GraphBackend, PaddedInputs
from trainer.tasks.drift import Drift, of_scores
from trainer.tasks.qa.tokenizer import with_offsets
from trainer.tasks.signature import Padded, Signature
from trainer.text.tokens import Tokens, Words
from trainer.text.vocabulary import Vocabulary

_AT_PADDING = -1e4  # a logit that no search for the best span picks


class _TokenInputs(PaddedInputs):
    """Every token is a word, as after `with_offsets`. The offsets stay with the server."""

    def words(self, cells: tf.Tensor, lengths: tf.Tensor) -> Words:
        xp, self.cells = GraphBackend(), cells
        return Words(lengths, xp.offsets(lengths, cells[:, 0]), tf.zeros_like(cells))


class SpanLogits(Signature):
    """Each row is one window, and gets two logits for each token, as from transformers."""

    outputs = ("start_logits", "end_logits")

    def placeholders(self) -> PaddedInputs:
        return _TokenInputs()

    def served(self, inferred: tf.Tensor, inputs: PaddedInputs) -> list[tf.Tensor]:
        assert isinstance(inputs, _TokenInputs)
        grid = tf.shape(inputs.placeholders["input_ids"], tf.int64)
        real = tf.scatter_nd(inputs.cells, tf.ones_like(inferred[:, 0]), grid)
        padding = (1 - real) * _AT_PADDING
        return [tf.scatter_nd(inputs.cells, inferred[:, side], grid) + padding for side in (0, 1)]

    def inferred(self, outputs: Padded, inputs: Padded) -> np.ndarray:
        real = inputs["attention_mask"].astype(bool)
        logits = np.stack([outputs[name][real] for name in self.outputs], axis=1)
        return np.pad(logits, [(0, 0), (0, 2)])

    def drift(self, exact: np.ndarray, found: np.ndarray) -> Drift:
        mean, largest = of_scores(exact, found).values()
        return {"mean_logit_change": mean, "largest": largest}

    def tokens(self, inputs: Padded) -> Tokens:
        return with_offsets(super().tokens(inputs))

    def samples(
        self, vocabulary: Vocabulary, max_length: int, exported: tokenizers.Tokenizer
    ) -> tuple[Tokens, Padded]:
        tokens, inputs = super().samples(vocabulary, max_length, exported)
        return with_offsets(tokens), inputs
