"""The rows that `suspects` doubts, the pairs that the report names, and those `compare` lists."""

import json
import shutil

import numpy as np
import pandas
import pytest
from sklearn.metrics import confusion_matrix

from tests import runs, support
from tests.scores import made_up as scored
from tests.trust import made_up
from trainer.report import outcomes, page

PLANTED = set(range(0, 300, 20))
STEPS = {k: ("--max-steps", n, "--learning-rate", 1e-2) for k, n in (("old", 60), ("new", 15))}


def planted():
    rows = made_up.rows(300, 0, clarity=0.97)
    for at in PLANTED:
        rows[at]["label"] = made_up.LABELS[made_up.LABELS.index(rows[at]["label"]) - 1]
    return rows


@pytest.mark.parametrize("task", ["classify", "multilabel"])
def test_labels_that_a_model_has_learnt_by_heart_are_still_found(task, tmp_path):
    pairs = [(row["text"], row["label"]) for row in planted()]
    task, corpus = scored.load(tmp_path, task, train=pairs)
    by_heart = np.where(corpus.train.targets(np.arange(300)), 0.98, 0.01).astype(np.float32)
    found = task.scorer.suspects(by_heart, corpus.train, trained_on=True)
    assert set(np.argsort([-row["score"] for row in found])[:15]) == PLANTED
    truth = made_up.rows(300, 0, clarity=0.97)
    mended = [np.ravel(found[at]["suggested"]).tolist() == [truth[at]["label"]] for at in PLANTED]
    assert sum(mended) >= 13


def test_a_new_rows_score_is_the_chance_that_its_label_is_wrong(tmp_path):
    dev = [("one", "a"), ("two", "b"), ("three", "typo")]
    task, corpus = scored.load(tmp_path, "classify", train=dev[:2], dev=dev)
    found = task.scorer.suspects(np.float32([[0.75, 0.25]] * 3), corpus.dev, trained_on=False)
    assert [list(row.values()) for row in found] == [
        ["a", "a", 0.25],
        ["b", "a", 0.75],
        ["typo", "a", 1],
    ]


def test_a_rare_label_is_not_doubted_for_being_rare(tmp_path):
    rows = [(f"row {n}", ["rare"] if n < 2 else []) for n in range(100)]
    task, corpus = scored.load(tmp_path, "multilabel", train=rows)
    outputs = np.float32([[0.2], [0.002], [0.9], *[[0.01]] * 97])
    found = task.scorer.suspects(outputs, corpus.train, trained_on=False)
    assert [row["suggested"] for row in found[:4]] == [["rare"], [], ["rare"], []]
    assert found[0]["score"] < 0.1 < 0.8 < found[1]["score"]


def test_the_most_confused_pairs_of_many_labels_are_scikit_learns(tmp_path):
    random, names = np.random.default_rng(0), [f"label{n:02}" for n in range(40)]
    truth = [names[n % 40] for n in range(2000)]
    guesses = [names[(n + random.geometric(0.5) - 1) % 40] for n in range(2000)]
    rows = [(f"row {n}", label) for n, label in enumerate(truth)]
    task, corpus = scored.load(tmp_path, "classify", train=rows, dev=rows)
    review = page.Review.of("dev", task, scored.outputs(task, guesses), corpus.dev, np.arange(2000))
    matrix = confusion_matrix(truth, guesses) * (1 - np.eye(40, dtype=int))
    assert [rows for _, rows in review.pairs] == sorted(matrix.ravel(), reverse=True)[:10]
    assert all(matrix[names.index(a), names.index(b)] == rows for (a, b), rows in review.pairs)


def test_rows_are_matched_by_their_text_and_labels_and_not_by_their_place(tmp_path):
    def of(name, rows):
        (tmp_path / name).mkdir()
        given = [row[:2] for row in rows]
        task, corpus = scored.load(tmp_path / name, "multilabel", train=given, dev=given)
        outputs = scored.outputs(task, [row[2] for row in rows])
        return outcomes.of(task.scorer, outputs, corpus.dev, np.arange(len(rows)))

    a, b, both = ["a"], ["b"], ["a", "b"]
    old = [("broken", both, both), ("fixed", a, b), ("relabelled", a, a), ("added", a, a)]
    new = [("new", a, b), ("relabelled", b, a), ("fixed", a, a), ("added", a, both)]
    found = outcomes.changes(of("old", old), of("new", [*new, ("broken", both, b)]))
    assert (found["rows"], found["fixed"]) == (3, 1)
    assert [list(each.values()) for each in found["labels"]] == [["b", 1, 0], ["a", 1, 1]]
    assert [(row["text"], row["where"][-6:]) for row in found["broken"]] == [
        ("added", "line 4"),
        ("broken", "line 5"),
    ]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("two runs")
    flags = made_up.inputs(folder, train=planted(), dev=made_up.rows(200, 1))
    for name, steps in STEPS.items():
        runs.here(*flags, *steps, "--output", folder / name)
    return folder


@pytest.mark.long
@pytest.mark.parametrize("kind", ["csv", "xlsx", "parquet", "jsonl"])
def test_suspects_writes_any_table_with_the_files_own_rows(folder, kind, tmp_path):
    rows = [{"text": "bluea", "label": None}, *planted()]
    data = runs.write_rows(tmp_path / "in.jsonl", [r | {"id": f"n{n}"} for n, r in enumerate(rows)])
    command = "suspects", "--model", folder / "old", "--data", data, "--skip-bad-rows", "--output"
    path = tmp_path / f"out.{kind}"
    assert "second opinion" in runs.here(*command, path)
    read = {"csv": pandas.read_csv, "xlsx": pandas.read_excel, "parquet": pandas.read_parquet}
    table = read[kind](path) if kind in read else pandas.DataFrame(runs.lines(path))
    assert list(table) == ["row", "id", "text", "label", "suggested", "score"]
    assert set(table.row[:15] - 2) == PLANTED
    assert table.score.is_monotonic_decreasing
    assert [rows[n - 1] for n in table.row] == table[["text", "label"]].to_dict("records")
    assert list(table.id) == [f"n{n - 1}" for n in table.row]
    assert "--overwrite" in runs.here(*command, path, status=2)


@pytest.mark.long
def test_compare_lists_what_predict_shows_to_be_broken(folder, tmp_path, capsys):
    dev, right = runs.lines(folder / "dev.jsonl"), []
    for name in ("old", "new"):
        output = tmp_path / f"{name}.jsonl"
        runs.here(
            "predict", "--model", folder / name, "--data", folder / "dev.jsonl", "--output", output
        )
        right.append(
            [a["label"] == b["label"] for a, b in zip(runs.lines(output), dev, strict=True)]
        )
    broken = {row["text"] for row, old, new in zip(dev, *right, strict=True) if old and not new}
    runs.here("compare", folder / "old", folder / "new", "--json")
    found = json.loads(capsys.readouterr().out)["changes"]
    assert {row["text"] for row in found["broken"]} == broken != set()
    runs.here("compare", folder / "old", folder / "new")
    shown = capsys.readouterr().out
    assert f"new gets {len(broken)} wrong that old got right" in shown
    assert found["broken"][0]["text"] in shown

    earlier = shutil.copytree(folder / "old", tmp_path / "old")
    (earlier / outcomes.FILE).unlink()
    assert "add --data" in runs.here("compare", earlier, folder / "new")
    capsys.readouterr()
    runs.here("compare", earlier, folder / "new", "--data", folder / "dev.jsonl", "--json")
    assert json.loads(capsys.readouterr().out)["changes"] == found
    assert "two runs" in runs.here("compare", earlier, "--data", folder / "dev.jsonl", status=2)


@pytest.mark.long
def test_two_ranks_calibrate_and_doubt_as_one_does(folder, tmp_path):
    flags = (
        "--model",
        folder / "bert",
        "--train",
        folder / "train.jsonl",
        "--dev",
        folder / "dev.jsonl",
    )
    support.trainer(*flags, *STEPS["new"], "--output", tmp_path / "run", ranks=2)
    one, two = (runs.summary(run)["dev"] for run in (folder / "new", tmp_path / "run"))
    assert two["calibration"]["applied"] == pytest.approx(one["calibration"]["applied"], rel=1e-3)
    command = "suspects", "--model", folder / "new", "--data", folder / "dev.jsonl", "--output"
    runs.here(*command, tmp_path / "one.jsonl")
    support.trainer(*command, tmp_path / "two.jsonl", ranks=2)
    one, two = (
        {r["row"]: r["score"] for r in runs.lines(tmp_path / f"{n}.jsonl")} for n in ("one", "two")
    )
    assert two == pytest.approx(one, abs=1e-5)
