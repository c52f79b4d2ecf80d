"""Compare an export with the model that it came from, from the text to the scores."""

from __future__ import annotations

import unicodedata
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import tokenizers

from trainer.data.rows import Row
from trainer.data.tagging import Sentence, Tagging
from trainer.errors import TrainerError
from trainer.serving.export.base import Format
from trainer.serving.export.signatures import Padded
from trainer.text.tokenizer import Tokenizer
from trainer.text.tokens import Tokens
from trainer.text.vocabulary import Vocabulary

TOLERANCE = 1e-4
_MIXED = "The Café's 2 NAÏVE couriers… 本院认为，应准予离婚。"  # for casing, accents and Chinese


def check(export: Format, folder: Path) -> dict[str, float]:
    source, tagging = export.source, export.tagging
    tokens, inputs = _sentences(export, tagging, folder) if tagging else _texts(export, folder)
    expected = export.by_predictor(source.saved, source.snapshot, tokens)
    if not np.isfinite(expected).all():
        raise TrainerError(
            f"--model {source.name} gives scores that are not numbers, so nothing was written. "
            "Its weights are damaged: copy it again, or train it again."
        )
    source.snapshot.weights.clear()  # Their last use was above, and loading needs the memory.
    found = export.run(folder, inputs)
    difference = np.inf
    if found.shape == expected.shape:
        difference = float(np.abs(found - expected).max(initial=0))
    if not difference <= TOLERANCE:
        raise TrainerError(
            f"the export differs from --model {source.name} by {difference:.2g}, where "
            f"{TOLERANCE:g} is allowed, so nothing was written. This is a bug in the trainer: "
            "please report it."
        )
    return {"rows": len(tokens), "largest_difference": float(f"{difference:.2g}")}


def _texts(export: Format, folder: Path) -> tuple[Tokens, Padded]:
    """Single texts and pairs of the model's own words, from empty to too long."""
    saved = export.source.saved
    most, words = saved.card.max_length, _Words(saved.pretrained.vocabulary)

    def text(length: int) -> str:
        return " ".join(words.some(length))

    singles = [
        "",
        _MIXED + unicodedata.normalize("NFD", _MIXED),
        *map(text, (1, 5, most // 2, most + 1)),
    ]
    pairs = [(text(3), text(6)), (text(most), text(most // 4 + 1))]
    # Without windows: an export computes one sequence for each row.
    tokens = Tokenizer(saved.pretrained.vocabulary, most).encode(
        [*singles, *(first for first, _ in pairs)],
        [*(None for _ in singles), *(second for _, second in pairs)],
    )
    return tokens, _padded(_tokenizer(folder).encode_batch([*singles, *pairs]))


def _sentences(export: Format, tagging: Tagging, folder: Path) -> tuple[Tokens, Padded]:
    """Sentences from empty to as long as fits, with any features and predicates."""
    saved = export.source.saved
    most, words = (
        saved.card.max_length - len(saved.pretrained.vocabulary.single),
        _Words(saved.pretrained.vocabulary),
    )

    def row(sentence: list[str]) -> Row:
        features = {c.name: words.some(len(sentence), c.values) for c in tagging.features}
        predicate = len(sentence) // 2 if tagging.roles and sentence else None
        return Row("", sentence=Sentence(tuple(sentence), {}, features, predicate))

    lists = [[], _MIXED.split(), *map(words.some, (1, 2, 5, most // 4, most // 2, most))]
    tokens = saved.tokenizer().encode_rows(list(map(row, lists)))
    fitting = np.flatnonzero(tokens.windows == 1)
    tokens = tokens.take(fitting)
    assert tokens.words is not None

    encoded = _tokenizer(folder).encode_batch([lists[at] for at in fitting], is_pretokenized=True)
    inputs = _padded(encoded)
    owners = np.array([[-1 if at is None else at for at in each.word_ids] for each in encoded])
    marked = (owners >= 0) & (owners != np.roll(owners, 1, axis=1))
    inputs["word_mask"] = marked.astype(np.int32)
    if tagging.roles:
        inputs["token_type_ids"] = (owners == tokens.words.counts[:, None] // 2).astype(np.int32)
    if tagging.features:
        inputs["feature_ids"] = np.zeros((*marked.shape, len(tagging.features)), np.int32)
        inputs["feature_ids"][marked] = tokens.words.features
    return tokens, inputs


class _Words:
    """Draws random words, by default from the model's vocabulary."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._random = np.random.default_rng(0)
        self._own = [piece for piece in vocabulary.pieces if piece.isalnum()] or vocabulary.pieces

    def some(self, count: int, of: Sequence[str] = ()) -> list[str]:
        of = of or self._own
        return [of[number] for number in self._random.integers(len(of), size=count)]


def _tokenizer(folder: Path) -> tokenizers.Tokenizer:
    return tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))


def _padded(encoded: list[tokenizers.Encoding]) -> Padded:
    return {
        "input_ids": np.array([each.ids for each in encoded], np.int32),
        "attention_mask": np.array([each.attention_mask for each in encoded], np.int32),
        "token_type_ids": np.array([each.type_ids for each in encoded], np.int32),
    }
