"""A few made-up rows for each task."""

from tests import runs
from tests.retrieval.made_up import pairs
from tests.tagging import made_up


def flags_for(task, folder):
    """24 rows to train on and 12 for dev, as files in `folder`."""
    rows = runs.ROWS[:36]
    data = {
        "multilabel": rows,
        "tag": made_up.sentences(36, 0),
        "retrieval": pairs(0, 36, negatives=1),
        "rerank": pairs(0, 36, negatives=1),
        "qa": [
            {"question": row["text"], "context": text, "answers": text.split()[-2:] * bool(n % 3)}
            for n, row in enumerate(rows)
            for text in [" ".join(each["text"] for each in rows[n : n + 12])]  # often two windows
        ],
    }.get(task, [{"text": row["text"], "label": n % 3} for n, row in enumerate(rows)])
    train = runs.write_rows(folder / f"{task}-train.jsonl", data[:24])
    dev = runs.write_rows(folder / f"{task}-dev.jsonl", data[24:])
    return ["--task", task, "--train", train, "--dev", dev, "--max-unknown", 1]
