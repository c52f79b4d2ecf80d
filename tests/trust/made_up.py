"""Rows whose words hint at their label, some clearly and some hardly."""

import numpy as np

from tests import runs

LABELS = ("blue", "green", "red")
WORDS = [f"{label}{letter}" for label in LABELS for letter in "abcdefghijkl"]


def rows(count, seed, clarity=0.7):
    random, found = np.random.default_rng(seed), []
    for label in random.integers(3, size=count):
        sources = np.where(random.random(6) < clarity, label, random.integers(3, size=6))
        words = [WORDS[12 * source + random.integers(12)] for source in sources]
        found.append({"text": " ".join(words), "label": LABELS[label]})
    return found


def inputs(folder, **splits):
    """The flags of a short run on these rows."""
    model = runs.write_model(folder / "bert", [{"text": " ".join(WORDS)}])
    files = {name: runs.write_rows(folder / f"{name}.jsonl", its) for name, its in splits.items()}
    return "--model", model, *(x for name, path in files.items() for x in (f"--{name}", path))


def softmax(logits):
    return np.float32(np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True))


def drawn(random, probabilities):
    """Multi-hot labels for which these probabilities are the true ones."""
    chosen = (probabilities.cumsum(axis=1) > random.random((len(probabilities), 1))).argmax(axis=1)
    return chosen[:, None] == np.arange(probabilities.shape[1])
