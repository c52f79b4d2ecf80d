"""Compare an export with the model that it came from, from the text to the scores."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import tokenizers

from trainer.data.tokenizer import Tokenizer
from trainer.data.vocabulary import Vocabulary
from trainer.errors import TrainerError
from trainer.export.base import Format, Padded

TOLERANCE = 1e-4
_MIXED = "The Café's 2 NAÏVE couriers… 本院认为，应准予离婚。"  # for casing, accents and Chinese

Row = tuple[str, str | None]


def check(export: Format, folder: Path) -> dict[str, float]:
    source = export.source
    vocabulary, max_length = source.saved.pretrained.vocabulary, source.saved.card.max_length
    rows = _rows(vocabulary, max_length)
    # Without windows: an export computes one sequence for each row.
    tokens = Tokenizer(vocabulary, max_length).encode([r[0] for r in rows], [r[1] for r in rows])
    expected = export.as_the_commands_do(source.name, source.config, tokens)
    if not np.isfinite(expected).all():
        raise TrainerError(
            f"--model {source.name} gives scores that are not numbers, so nothing was written. "
            "Its weights are damaged: copy it again, or train it again."
        )
    found = export.run(folder, _tokenised(folder, rows))
    difference = float(np.abs(found - expected).max()) if found.shape == expected.shape else np.inf
    if not difference <= TOLERANCE:
        raise TrainerError(
            f"the export differs from --model {source.name} by {difference:.2g}, where "
            f"{TOLERANCE:g} is allowed, so nothing was written. If a run is still saving to that "
            "model, export again. If not, this is a bug in the trainer: please report it."
        )
    return {"rows": len(rows), "largest_difference": float(f"{difference:.2g}")}


def _rows(vocabulary: Vocabulary, max_length: int) -> list[Row]:
    """Single texts and pairs of the model's own words, from empty to too long."""
    random, pieces = np.random.default_rng(0), vocabulary.pieces
    words = [piece for piece in pieces if piece.isalnum()] or pieces

    def text(length: int) -> str:
        return " ".join(words[number] for number in random.integers(len(words), size=length))

    singles = ["", _MIXED, *map(text, (1, 5, max_length // 2, max_length + 1))]
    pairs = [(text(3), text(6)), (text(max_length), text(max_length // 4 + 1))]
    return [*((single, None) for single in singles), *pairs]


def _tokenised(folder: Path, rows: list[Row]) -> Padded:
    tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    encoded = tokenizer.encode_batch([row[0] if row[1] is None else row for row in rows])
    return {
        "input_ids": np.array([each.ids for each in encoded], np.int32),
        "attention_mask": np.array([each.attention_mask for each in encoded], np.int32),
        "token_type_ids": np.array([each.type_ids for each in encoded], np.int32),
    }
