"""Argument F1 of the most frequent role: `python benchmarks/role_baseline.py TRAIN TEST`.

Each word gets the role, or none, that training most often gave a word with the same clues. The
files are those of Universal Propositions. The second baseline reads their dependency trees, which
the taggers are not given.
"""

from __future__ import annotations

import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator

from trainer.data import sources
from trainer.data.rows import Findings, read_rows
from trainer.data.settings import ReadSettings
from trainer.tasks.tag.columns import ColumnFlags
from trainer.tasks.tag.schema import Sentences
from trainer.tasks.tag.tagging import Sentence

Clue = Callable[[Sentence, int, int], Hashable]  # from a sentence, its predicate and a word
_NO_ARGUMENT = ("_", "V", "C-V")


def position(sentence: Sentence, predicate: int, word: int) -> Hashable:
    return sentence.features["upos"][word], word - predicate


def tree(sentence: Sentence, predicate: int, word: int) -> Hashable:
    depends = sentence.features["head"][word] == str(predicate + 1)
    return depends and sentence.features["deprel"][word]


CLUES: dict[str, Clue] = {
    "the word's part of speech and distance from the predicate": position,
    "the word's relation to the predicate in the true tree": tree,
}


def sentences(path: str) -> list[Sentence]:
    schema = Sentences(flags=ColumnFlags(features=("upos", "head", "deprel")))
    rows = read_rows(sources.find(path), ReadSettings(), schema, Findings())
    return [row.extra for row in rows if row.extra]


def words(rows: list[Sentence], clue: Clue) -> Iterator[tuple[Hashable, str | None]]:
    for sentence in rows:
        assert sentence.predicate is not None
        for at, role in enumerate(sentence.tags["roles"]):
            yield clue(sentence, sentence.predicate, at), None if role in _NO_ARGUMENT else role


def f1(train: list[Sentence], test: list[Sentence], clue: Clue) -> float:
    seen: dict[Hashable, Counter[str | None]] = defaultdict(Counter)
    for key, role in words(train, clue):
        seen[key][role] += 1
    usual = {key: roles.most_common(1)[0][0] for key, roles in seen.items()}
    pairs = [(usual.get(key), role) for key, role in words(test, clue)]
    right = sum(guess == role for guess, role in pairs if role)
    return 2 * right / sum(bool(guess) + bool(role) for guess, role in pairs)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    train, test = map(sentences, sys.argv[1:])
    for name, clue in CLUES.items():
        print(f"{f1(train, test, clue):.3f}  by {name}")
