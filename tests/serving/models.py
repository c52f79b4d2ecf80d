"""Texts of every kind, and what the commands make of them."""

import numpy as np

from tests import runs

PLAIN = [row["text"] for row in runs.ROWS[200:206]]
LONG = " ".join(PLAIN * 2)
ROWS = [
    *((text, None) for text in ["", "  ÉH? 离婚 [SEP] no", LONG, *PLAIN]),
    (PLAIN[0], PLAIN[1]),
    (LONG, PLAIN[2]),
]
TEXTS, PAIRS = map(list, zip(*ROWS, strict=True))
# Between them, every task and every head.
MODELS = {
    "multilabel-cls": ("--task", "multilabel", "--head", "cls"),
    "classify-mean": ("--task", "classify", "--head", "mean"),
}


def commanded(command, model, folder, *flags):
    """The output of `predict` or `embed` for ROWS. A file has pairs in all its rows or in none."""
    outputs = []
    for paired in (False, True):
        rows = [
            {"text": text, "text_pair": pair} if paired else {"text": text}
            for text, pair in ROWS
            if paired == (pair is not None)
        ]
        data, out = runs.write_rows(folder / "in.jsonl", rows), folder / "out"
        runs.here(command, "--model", model, "--data", data, "--output", out, "--overwrite", *flags)
        outputs.extend(runs.lines(out) if command == "predict" else np.load(out))
    return outputs


def scores(records):
    return np.array([list(record["scores"].values()) for record in records])


def export(model, form, output, *flags, status=0):
    return runs.here(
        "export", "--model", model, "--format", form, "--output", output, *flags, status=status
    )
