"""Texts that follow a prompt, such as "query: ", as embedding models expect."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from trainer.text.cleaning import clean
from trainer.text.tokenizer import Measured, TextRow, Tokenizer
from trainer.text.vocabulary import Vocabulary


class PromptedTokenizer(Tokenizer):
    """The prompt, which may be empty, is joined to a row's first text and counts in its length."""

    def __init__(self, vocabulary: Vocabulary, max_length: int, prompt: str) -> None:
        super().__init__(vocabulary, max_length)
        self.prompt = prompt
        # As sentence-transformers counts it: with the special token before it, but not that after.
        self.prompt_length = len(vocabulary.backend.encode(prompt)) - 1 if prompt else 0

    def measure(self, texts: Sequence[str], pairs: Sequence[str | None] | None = None) -> Measured:
        if not self.prompt:
            return super().measure(texts, pairs)
        measured = super().measure([self.prompt + clean(text) for text in texts], pairs)
        lengths = np.full(len(texts), self.prompt_length, np.int64)
        return replace(measured, tokens=replace(measured.tokens, prompt_lengths=lengths))

    def count_truncated(self, rows: Sequence[TextRow]) -> int:
        if not self.prompt:
            return super().count_truncated(rows)
        return int(self.measure_rows(rows).truncated.sum())
