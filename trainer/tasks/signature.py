"""What an exported graph takes and gives, and the samples on which an export is checked."""

from __future__ import annotations

import unicodedata
from collections.abc import Sequence

import numpy as np
import tokenizers

from trainer.machine.quiet import tf
from trainer.nn.padded import NAMES, PaddedInputs
from trainer.tasks.drift import Drift, of_scores
from trainer.text.tokenizer import Tokenizer
from trainer.text.tokens import Tokens
from trainer.text.vocabulary import Vocabulary

Padded = dict[str, np.ndarray]  # a graph's inputs or outputs, by name
MIXED = "The Café's 2 NAÏVE couriers… 本院认为，应准予离婚。"  # for casing, accents and Chinese


class Signature:
    """Padded token ids in, and scores for each row out."""

    inputs: tuple[str, ...] = NAMES
    outputs: tuple[str, ...] = ("scores",)

    def placeholders(self) -> PaddedInputs:
        return PaddedInputs()

    def served(self, inferred: tf.Tensor, inputs: PaddedInputs) -> list[tf.Tensor]:
        """The `outputs`, from what the head gives."""
        return [inferred]

    def inferred(self, outputs: Padded, inputs: Padded) -> np.ndarray:
        """The inverse of `served`."""
        return outputs[self.outputs[0]]

    def drift(self, exact: np.ndarray, found: np.ndarray) -> Drift:
        """How far int8 moves what the head gives."""
        return of_scores(exact, found)

    def tokens(self, inputs: Padded) -> Tokens:
        real = inputs["attention_mask"].astype(bool)
        ids, types = inputs["input_ids"][real], inputs["token_type_ids"][real]
        return Tokens(ids, types, real.sum(axis=1), np.ones(len(real), np.int64))

    def samples(
        self, vocabulary: Vocabulary, max_length: int, exported: tokenizers.Tokenizer
    ) -> tuple[Tokens, Padded]:
        """Texts and pairs from empty to too long, as the trainer and the export tokenise them."""
        words = RandomWords(vocabulary)

        def text(length: int) -> str:
            return " ".join(words.some(length))

        singles = [
            "",
            MIXED + unicodedata.normalize("NFD", MIXED),
            *map(text, (1, 5, max_length // 2, max_length + 1)),
        ]
        pairs = [(text(3), text(6)), (text(max_length), text(max_length // 4 + 1))]
        # Without windows: an export computes one sequence for each row.
        tokens = Tokenizer(vocabulary, max_length).encode(
            [*singles, *(first for first, _ in pairs)],
            [*(None for _ in singles), *(second for _, second in pairs)],
        )
        return tokens, padded(exported.encode_batch([*singles, *pairs]))


class RandomWords:
    """Draws random words, by default from the model's vocabulary."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._random = np.random.default_rng(0)
        self._own = [piece for piece in vocabulary.pieces if piece.isalnum()] or vocabulary.pieces

    def some(self, count: int, of: Sequence[str] = ()) -> list[str]:
        of = of or self._own
        return [of[number] for number in self._random.integers(len(of), size=count)]


def padded(encoded: list[tokenizers.Encoding]) -> Padded:
    return {
        "input_ids": np.array([each.ids for each in encoded], np.int32),
        "attention_mask": np.array([each.attention_mask for each in encoded], np.int32),
        "token_type_ids": np.array([each.type_ids for each in encoded], np.int32),
    }
