"""What a tagger's exported graph takes and gives."""

from __future__ import annotations

import dataclasses

import numpy as np
import tokenizers

from trainer.data.rows import Row
from trainer.machine.quiet import tf
from trainer.nn.padded import NAMES, GraphBackend, PaddedInputs, placeholder
from trainer.tasks.drift import Drift
from trainer.tasks.signature import MIXED, Padded, RandomWords, Signature, padded
from trainer.tasks.tag.tagging import Sentence, Tagging
from trainer.tasks.tag.tokenizer import SentenceTokenizer
from trainer.text.tokens import Tokens, Words
from trainer.text.vocabulary import Vocabulary


class _WordInputs(PaddedInputs):
    """Padded rows that also have words, each marked at its first token."""

    def __init__(self, features: int) -> None:
        self._features = features
        super().__init__()

    def more_placeholders(self) -> dict[str, tf.Tensor]:
        more = {"word_mask": placeholder("word_mask")}
        if self._features:
            more["feature_ids"] = placeholder("feature_ids", self._features)
        return more

    def words(self, cells: tf.Tensor, lengths: tf.Tensor) -> Words:
        xp = GraphBackend()
        tokens = tf.where(tf.gather_nd(self.placeholders["word_mask"], cells))[:, 0]
        self.word_cells = tf.gather(cells, tokens)  # [words, 2] in the padded inputs
        rows = self.word_cells[:, 0]
        if self._features:
            ids = tf.gather_nd(self.placeholders["feature_ids"], self.word_cells)
        else:
            ids = tf.zeros([tf.size(tokens), 0], tf.int64)
        places = tokens - tf.gather(xp.starts(lengths), rows)
        return Words(xp.bincount(rows, xp.size(lengths)), places, ids)


class TaggedWords(Signature):
    """Words are marked at their first pieces, and their tags come back in the same cells."""

    outputs = ("tags", "scores")

    def __init__(self, tagging: Tagging) -> None:
        self._tagging = tagging
        self.inputs = (*NAMES, "word_mask", *["feature_ids"] * bool(tagging.features))

    def placeholders(self) -> PaddedInputs:
        return _WordInputs(len(self._tagging.features))

    def served(self, inferred: tf.Tensor, inputs: PaddedInputs) -> list[tf.Tensor]:
        assert isinstance(inputs, _WordInputs)
        grid = tf.shape(inputs.placeholders["input_ids"], tf.int64)
        shape = tf.concat([grid, [inferred.shape[1]]], 0)
        tags, scores = tf.unstack(inferred, axis=2)
        tags, scores = (tf.scatter_nd(inputs.word_cells, x, shape) for x in (tags + 1, scores))
        return [tf.cast(tags, tf.int32) - 1, scores]

    def inferred(self, outputs: Padded, inputs: Padded) -> np.ndarray:
        marked = inputs["word_mask"].astype(bool)
        return np.stack([outputs[name][marked] for name in self.outputs], axis=2)

    def drift(self, exact: np.ndarray, found: np.ndarray) -> Drift:
        changed = exact[..., 0] != found[..., 0]
        counts: Drift = {"tags": changed.size, "changed": int(changed.sum())}
        return counts | super().drift(exact[..., 1], found[..., 1])

    def tokens(self, inputs: Padded) -> Tokens:
        """Padding is on the right, and there are no features."""
        marked = inputs["word_mask"].astype(bool)
        words = Words(marked.sum(axis=1), np.nonzero(marked)[1], np.zeros((marked.sum(), 0), int))
        return dataclasses.replace(super().tokens(inputs), words=words)

    def samples(
        self, vocabulary: Vocabulary, max_length: int, exported: tokenizers.Tokenizer
    ) -> tuple[Tokens, Padded]:
        """Sentences from empty to as long as fits, with any features and predicates."""
        tagging, words = self._tagging, RandomWords(vocabulary)
        most = max_length - len(vocabulary.single)

        def row(sentence: list[str]) -> Row:
            features = {c.name: words.some(len(sentence), c.values) for c in tagging.features}
            predicate = len(sentence) // 2 if tagging.roles and sentence else None
            return Row("", extra=Sentence(tuple(sentence), {}, features, predicate))

        lists = [[], MIXED.split(), *map(words.some, (1, 2, 5, most // 4, most // 2, most))]
        tokenizer = SentenceTokenizer(vocabulary, max_length, None, tagging)
        tokens = tokenizer.encode_rows(list(map(row, lists)))
        fitting = np.flatnonzero(tokens.windows == 1)
        tokens = tokens.take(fitting)
        assert tokens.words is not None

        encoded = exported.encode_batch([lists[at] for at in fitting], is_pretokenized=True)
        inputs = padded(encoded)
        owners = np.array([[-1 if at is None else at for at in each.word_ids] for each in encoded])
        marked = (owners >= 0) & (owners != np.roll(owners, 1, axis=1))
        inputs["word_mask"] = marked.astype(np.int32)
        if tagging.roles:
            inputs["token_type_ids"] = (owners == tokens.words.counts[:, None] // 2).astype(
                np.int32
            )
        if tagging.features:
            inputs["feature_ids"] = np.zeros((*marked.shape, len(tagging.features)), np.int32)
            inputs["feature_ids"][marked] = tokens.words.features
        return tokens, inputs
