"""`--folds` and `--fold`, for the rows of every task."""

import numpy as np
import pytest

from tests.data.reading import ONE, load, save
from tests.data.test_holdout import documents, texts
from trainer import console
from trainer.data import audit
from trainer.errors import UsageError
from trainer.tasks import registry


def every_fold(path, count, *schema, **more):
    return [load(path, *schema, folds=count, fold=fold + 1, **more) for fold in range(count)]


def numbers(split):
    """The place of each row in its file."""
    return [int(split.where(row).split()[-1]) - 1 for row in range(len(split))]


@pytest.mark.parametrize("seed", range(3))
def test_each_row_is_dev_once_and_groups_and_duplicates_stay_together(tmp_path, seed):
    records = documents(seed)
    folds = every_fold(save(tmp_path / "train", records), 5, seed=seed)
    assert sorted(n for fold in folds for n in numbers(fold.dev)) == list(range(len(records)))
    for fold in folds:
        train, dev = ([records[n] for n in numbers(split)] for split in (fold.train, fold.dev))
        assert len(train) + len(dev) == len(records)
        assert 0.18 < len(dev) / len(records) < 0.225
        assert not {r["group"] for r in train} & {r["group"] for r in dev}
        assert not {r["text"].lower() for r in train} & {r["text"].lower() for r in dev}
    counts = dict(
        zip(folds[0].labels, np.array([f.dev.label_counts for f in folds]).T, strict=True)
    )
    assert counts["twice"].max() == 1
    assert counts["rare"].max() <= 2
    assert np.ptp(counts["scarce"]) <= 2


def test_classes_keep_their_shares(tmp_path):
    sizes = {"a": 1500, "b": 300, "c": 30, "d": 3}
    records = [{"text": f"{c} {n}", "label": c} for c, size in sizes.items() for n in range(size)]
    for fold in every_fold(save(tmp_path / "train", records), 3, ONE):
        assert fold.dev.label_counts.tolist() == [500, 100, 10, 1]


def test_the_seed_decides_and_the_order_of_the_rows_does_not(tmp_path):
    records = documents(0)
    path, backwards = save(tmp_path / "a", records), save(tmp_path / "b", records[::-1])
    one, same, other = (
        texts(load(file, seed=seed, folds=4, fold=2).dev)
        for file, seed in ((path, 1), (backwards, 1), (path, 2))
    )
    assert one == same != other


ROWS = {  # Rows with the same `unit` belong together.
    "multilabel": lambda n, unit: {"text": f"t {unit}", "labels": [f"l{n % 2}"]},
    "classify": lambda n, unit: {"text": f"t {n}", "label": f"l{n % 2}", "group": unit},
    "regress": lambda n, unit: {"text": f"t {unit}", "label": n / 10},
    "mlm": lambda n, unit: {"text": f"t {unit}"},
    "tag": lambda n, unit: {"tokens": ["t", f"w{unit}"], "tags": ["O", f"B-{'XY'[n % 2]}"]},
    "qa": lambda n, unit: {
        "question": f"q {n}",
        "context": f"a b {unit}",
        "answers": {"text": ["b"], "answer_start": [2]},
    },
    "retrieval": lambda n, unit: {"query": f"q {unit}", "passage": f"p {n}"},
    "rerank": lambda n, unit: {"query": f"q {unit}", "passage": f"p {n}", "label": n % 2},
}


@pytest.mark.parametrize("task", registry.BUILT_IN)
def test_every_task_keeps_what_belongs_together(tmp_path, task):
    spec = registry.find(task)
    schema = spec.schema_class().for_training(spec.own_options())
    path = save(tmp_path / "train", [ROWS[task](n, n % 15) for n in range(45)])
    units = [[n % 15 for n in numbers(fold.dev)] for fold in every_fold(path, 3, schema)]
    assert [(len(fold), len(set(fold))) for fold in units] == [(15, 5)] * 3
    assert len(set().union(*units)) == 15


def test_a_text_in_every_group_leaves_groups_whole_and_is_reported(tmp_path):
    records = [
        {"text": text, "labels": ["a"], "group": n}
        for n in range(50)
        for text in ("The court finds:", f"case {n}")
    ]
    found = load(save(tmp_path / "train", records), folds=5, fold=1)
    assert np.bincount(found.dev.groups).tolist() == [2] * 10
    assert audit.audit(found).to_json()["leaked"] == {"dev": 10}


@pytest.mark.parametrize(
    ("chained", "expected"), [(10, []), (16, ["the folds are uneven, from 16 to 32 rows"])]
)
def test_uneven_folds_get_a_warning(tmp_path, chained, expected):
    records = [
        {"text": text, "labels": ["a"], "group": n}
        for n in range(40)
        for text in ("The court finds:" if n < chained else f"opening {n}", f"case {n}")
    ]
    with console.collected_warnings() as warnings:
        load(save(tmp_path / "train", records), folds=4, fold=1)
    assert [warning.split(", because")[0] for warning in warnings] == expected


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"folds": 4, "fold": 1}, "too few distinct texts or groups for --folds 4: they fill 3"),
        ({"folds": 3}, "needs --fold N"),
        ({"fold": 1}, "needs --folds 2 or more"),
        ({"folds": 3, "fold": 4}, "needs --folds 4 or more"),
        ({"folds": 3, "fold": 1, "dev": "dev.csv"}, "cannot go with --dev"),
    ],
)
def test_refusals(tmp_path, flags, message):
    records = [{"text": f"t{n}", "labels": ["a"], "group": n % 3} for n in range(30)]
    with pytest.raises(UsageError, match=message):
        load(save(tmp_path / "train", records), **flags)
