"""Compare an export with the model that it came from, from the text to the scores."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
import tokenizers

from trainer.errors import TrainerError
from trainer.exporting.base import Format
from trainer.inference import scoring

TOLERANCE = 1e-4
_LONGEST = 512  # tokens. An export's attention needs memory for the square of the length.


def check(export: Format, folder: Path) -> dict[str, Any]:
    source = export.source
    exported = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    vocabulary = source.saved.tokenizer().vocabulary
    if (length := source.saved.card.max_length) > _LONGEST:
        exported.enable_truncation(length := _LONGEST, direction=vocabulary.truncation_side)
    tokens, inputs = export.signature.samples(vocabulary, length, exported)
    expected = scoring.finite(export.by_predictor(source.saved, source.snapshot, tokens))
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
    checked = {"rows": len(tokens), "largest_difference": float(f"{difference:.2g}")}
    if (rounded := export.run_int8(folder, inputs)) is None:
        return checked
    return checked | {"int8": export.signature.drift(expected, rounded)}
