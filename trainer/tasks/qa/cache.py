"""What the token cache holds of questions beside their tokens, and the split that reads it."""

from __future__ import annotations

import json
from functools import cached_property

import numpy as np

from trainer.data import arrays, hashes, holdout
from trainer.data.rows import Row
from trainer.data.split import Split, items
from trainer.data.token_cache import CacheWriter
from trainer.tasks.qa.tokenizer import NULL, with_offsets
from trainer.text.tokenizer import Tokenizer
from trainer.text.tokens import Tokens, by_row

TYPES = {
    "offset": "<i4",  # two for each token: its start and its end
    "target": "?",  # two for each token: whether its window's answer starts, and ends, there
    "answers": "u1",  # for each row, a JSON list of texts
    "answers_bounds": "<i8",
    "answerable": "?",
    "answer_length": "<i4",  # in tokens; 0 if no window holds the whole answer, or it has none
    "context_hash": "<u8",
}


class QuestionWriter(CacheWriter):
    def __init__(self, writer: arrays.Writer, tokenizer: Tokenizer) -> None:
        super().__init__(writer, tokenizer)
        self._bounds = arrays.Bounds(writer, "answers_bounds")

    def add(self, rows: list[Row]) -> None:
        measured = self.tokenizer.measure([row.text for row in rows], [row.pair for row in rows])
        words = measured.tokens.words
        assert words is not None
        self.write_tokens(measured)
        own = zip(by_row(words.features, words.counts), rows, strict=True)
        targets, lengths = zip(*(_targets(each, row.extra.span) for each, row in own), strict=True)
        answers = [json.dumps(row.extra.answers).encode() for row in rows]
        contexts = {text: hashes.folded(text or "") for text in {row.pair for row in rows}}
        self._bounds.extend(list(map(len, answers)))
        self.writer.append(
            offset=words.features,
            target=np.concatenate(targets),
            answers=np.frombuffer(b"".join(answers), np.uint8),
            answerable=[bool(row.extra.answers) for row in rows],
            answer_length=lengths,
            context_hash=[contexts[row.pair] for row in rows],
        )

    def finish(self) -> None:
        """All is tokenised already."""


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


class QuestionSplit(Split):
    """A row's text is its question, and its pair is the cleaned context."""

    def located(self, rows: np.ndarray) -> Tokens:
        """`take`, with each token's offsets."""
        return with_offsets(self.take(rows), self._by_token("offset", rows).astype(np.int64))

    def targets(self, rows: np.ndarray) -> np.ndarray:
        """[tokens, 2] one start and one end in each window."""
        return self._by_token("target", rows)

    def answers(self, row: int) -> list[str]:
        stored = self._stored_row(row)
        start, end = self._arrays["answers_bounds"][stored : stored + 2]
        return json.loads(self._arrays["answers"][start:end].tobytes())

    def answer_span(self, row: int) -> tuple[int, int] | None:
        """Where the answer to train on is in the context, if any window holds all of it."""
        rows = np.array([row])
        offsets, targets = self._by_token("offset", rows), self.targets(rows)
        starts, ends = (offsets[targets[:, side], side] for side in (0, 1))
        return None if starts.max() == NULL else (int(starts.max()), int(ends.max()))

    def signatures(self, rows: np.ndarray) -> np.ndarray:
        return np.array([hashes.exact(ascii(sorted(self.answers(row)))) for row in rows], np.uint64)

    @property
    def answerable(self) -> np.ndarray:
        return self._arrays["answerable"][self._rows]

    @property
    def answer_lengths(self) -> np.ndarray:
        return self._arrays["answer_length"][self._rows]

    @property
    def context_hashes(self) -> np.ndarray:
        """Equal for contexts that differ only in width, case and white space."""
        return self._arrays["context_hash"][self._rows]

    @property
    def windows(self) -> np.ndarray:
        return np.diff(self._arrays["sequence_bounds"])[self._rows]

    @cached_property
    def groups(self) -> np.ndarray:
        """A context's questions are one document, for holding out dev and for intervals."""
        contexts = np.unique(self.context_hashes, return_inverse=True)[1]
        return holdout.joined(super().groups, contexts)

    def _by_token(self, name: str, rows: np.ndarray) -> np.ndarray:
        sequences, _ = items(self._arrays["sequence_bounds"], self._stored_rows(rows))
        tokens, _ = items(self._arrays["token_bounds"], sequences)
        return self._arrays[name].reshape(-1, 2)[tokens]


def questions(split: Split) -> QuestionSplit:
    assert isinstance(split, QuestionSplit)
    return split
