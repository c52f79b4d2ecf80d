"""Questions as arrays. A row's text is its question, and its pair is the cleaned context.

Its `targets` are [tokens, 2], with one start and one end in each window.
"""

from __future__ import annotations

import json
from collections.abc import Sequence

import numpy as np

from trainer.data import hashes, holdout
from trainer.data.ragged import Arrays, Ragged
from trainer.data.rows import Row
from trainer.data.split import Split
from trainer.data.token_cache import of_tokens
from trainer.tasks.qa.tokenizer import NULL
from trainer.text.tokenizer import Tokenizer


def of_rows(rows: Sequence[Row], tokenizer: Tokenizer) -> Arrays:
    found = of_tokens(tokenizer.measure_rows(rows), tokenizer.vocabulary)
    offsets, right = found["word_feature"], [row.extra.answers for row in rows]
    pairs = (_targets(offsets.row(at), row.extra.span) for at, row in enumerate(rows))
    targets, lengths = zip(*pairs, strict=True)
    contexts = {text: hashes.folded(text or "") for text in {row.pair for row in rows}}
    return found | {
        "target": Ragged(np.concatenate(targets), offsets.bounds),
        "signature": np.array([hashes.exact(ascii(sorted(own))) for own in right], np.uint64),
        "answers": Ragged.of_bytes([json.dumps(own).encode() for own in right]),
        "answerable": np.array([bool(own) for own in right]),
        "answer_length": np.array(lengths, np.int32),  # in tokens; 0 if no window holds it whole
        "context_hash": np.array([contexts[row.pair] for row in rows], np.uint64),
    }


def split(stored: Split) -> Split:
    """A context's questions are one document, for holding out dev and for intervals."""
    contexts = np.unique(stored.get("context_hash"), return_inverse=True)[1]
    return stored.with_arrays(group=holdout.joined(stored.groups, contexts))


def answers(split: Split, row: int) -> list[str]:
    return json.loads(split.arrays["answers"].row(split.stored_row(row)).tobytes())


def answer_span(split: Split, row: int) -> tuple[int, int] | None:
    """Where the answer to train on is in the context, if any window holds all of it."""
    offsets, targets = (split.flat(name, np.array([row])) for name in ("word_feature", "target"))
    start, end = (int(offsets[targets[:, side], side].max()) for side in (0, 1))
    return None if start == NULL else (start, end)


def _targets(offsets: np.ndarray, span: tuple[int, int] | None) -> tuple[np.ndarray, int]:
    """[tokens, 2] for one row, and the answer's length in tokens.

    A window that lacks any of the answer has its first token as both start and end.
    """
    targets, length = np.zeros(offsets.shape, bool), 0
    start, end = span or (0, 0)
    inside = np.flatnonzero((offsets[:, 1] > start) & (offsets[:, 0] < end))
    firsts = np.flatnonzero(offsets[:, 0] == NULL)
    for first, own in zip(firsts, np.split(inside, inside.searchsorted(firsts[1:])), strict=True):
        # Windows come in order, so the answer's ends are the first and the last token `inside`.
        if len(own) and (offsets[own[[0, -1]]] == offsets[inside[[0, -1]]]).all():
            targets[own[[0, -1]], [0, 1]] = True
            length = int(own[-1] - own[0] + 1)
        else:
            targets[first] = True
    return targets, length
