"""The special tokens that a model expects around one text, or around a pair."""

from __future__ import annotations

import itertools
from dataclasses import dataclass

import numpy as np
import tokenizers


@dataclass(frozen=True)
class Template:
    """For BERT's pairs: `[CLS] first [SEP] second [SEP]`, with token types 0 0 0 1 1."""

    ids: np.ndarray  # [slots] a special token, or -1 where a text goes
    types: np.ndarray  # [slots] the token type of what stands there

    @classmethod
    def of(cls, backend: tokenizers.Tokenizer, paired: bool) -> Template:
        """Read off a sample, so that any of the library's post-processors will do."""
        sample = backend.encode("a", "a" if paired else None)
        tokens = zip(sample.special_tokens_mask, sample.ids, sample.type_ids, strict=True)
        slots = []
        for special, run in itertools.groupby(tokens, key=lambda token: token[0]):
            found = [token[1:] for token in run]
            slots += found if special else [(-1, found[0][1])]
        return cls(*np.array(slots, np.int32).reshape(-1, 2).T)

    @property
    def text_slots(self) -> np.ndarray:
        return np.flatnonzero(self.ids < 0)

    @property
    def special_ids(self) -> np.ndarray:
        return self.ids[self.ids >= 0]

    def __len__(self) -> int:
        """The number of tokens that it adds to a sequence."""
        return len(self.special_ids)
