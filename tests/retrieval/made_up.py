"""Queries and passages in the demo's words, which the small model knows."""

import numpy as np

from tests import runs
from trainer.data import hashes

TEXTS = list({hashes.fold(row["text"]): row["text"] for row in runs.ROWS}.values())


def pairs(first, end, negatives=0):
    """A query is some words of its passage. No text comes twice."""
    rows, random = [], np.random.default_rng(first)
    for number in range(first, end):
        words = random.permutation(TEXTS[number].split())[:5]
        row = {"query": " ".join(words), "passage": TEXTS[number]}
        others = [TEXTS[-1 - number * negatives - n] for n in range(negatives)]
        rows.append(row | ({"negatives": others} if negatives else {}))
    return rows
