import random

import numpy as np
import pytest

from tests.data.reading import NONE, ONE, load, save
from tests.support import shared
from trainer.data import audit


def texts(split):
    return {split.text(row) for row in range(len(split))}


def documents(seed):
    """Groups of 1 to 8 rows, a few of which share a text, with labels from common to rare."""
    chance = random.Random(seed)
    records = [
        {"text": f"doc {group} row {row}", "labels": ["common"] * (row % 2), "group": group}
        for group in range(300)
        for row in range(chance.randint(1, 8))
    ]
    for record in chance.sample(records, 60):
        record["text"] = chance.choice(records)["text"].upper()
    firsts = list({record["group"]: record for record in records}.values())
    for label, count in {"once": 1, "twice": 2, "rare": 5, "scarce": 40}.items():
        for record in chance.sample(firsts, count):
            record["labels"].append(label)
    return records


@pytest.mark.parametrize("seed", range(5))
def test_groups_and_duplicates_stay_together_and_rare_labels_spread(tmp_path, seed):
    records = documents(seed)
    found = load(save(tmp_path / "train", records), seed=seed)
    train, dev = (
        [records[int(split.where(row).split()[-1]) - 1] for row in range(len(split))]
        for split in (found.train, found.dev)
    )
    assert sorted(map(id, train + dev)) == sorted(map(id, records))
    assert 0.09 < len(dev) / len(records) < 0.13
    assert not {r["group"] for r in train} & {r["group"] for r in dev}
    assert not {r["text"].lower() for r in train} & {r["text"].lower() for r in dev}
    counts = dict(zip(found.labels, found.dev.label_counts, strict=True))
    assert (counts["once"], counts["twice"]) == (0, 1)
    assert 1 <= counts["rare"] <= 2
    assert 3 <= counts["scarce"] <= 7


def test_the_seed_decides_and_the_order_of_the_rows_does_not(tmp_path):
    records = documents(0)
    path, backwards = save(tmp_path / "a", records), save(tmp_path / "b", records[::-1])
    assert texts(load(path).dev) == texts(load(backwards).dev) != texts(load(path, seed=2).dev)


def test_classes_keep_their_shares(tmp_path):
    sizes = {"a": 3000, "b": 300, "c": 30, "d": 3}
    records = [{"text": f"{c} {n}", "label": c} for c, size in sizes.items() for n in range(size)]
    dev = load(save(tmp_path / "train", records), ONE, dev_fraction=0.2).dev
    assert dev.label_counts.tolist() == [600, 60, 6, 1]


def test_a_text_in_every_group_leaves_groups_whole_and_is_reported(tmp_path):
    records = [
        {"text": text, "labels": ["a"], "group": n}
        for n in range(50)
        for text in ("The court finds:", f"case {n}")
    ]
    found = load(save(tmp_path / "train", records))
    assert np.bincount(found.dev.groups).tolist() == [2] * 5
    assert audit.audit(found).to_json()["leaked"] == {"dev": 5}


@pytest.mark.parametrize("kind", [ONE, NONE])
def test_a_few_large_groups_give_one_of_them(tmp_path, kind):
    records = [{"text": f"t{n}", "label": n % 2, "group": n // 25} for n in range(100)]
    assert len(load(save(tmp_path / "train", records), kind).dev) == 25


@pytest.mark.parametrize(
    ("rows", "text", "group"), [(4, "t{}", "{}"), (50, "t", "{}"), (50, "t{}", "g")]
)
def test_too_little_to_split_is_said(tmp_path, capsys, rows, text, group):
    records = [
        {"text": text.format(n), "labels": ["a"], "group": group.format(n)} for n in range(rows)
    ]
    found = load(save(tmp_path / "train", records))
    assert (len(found.train), found.dev) == (rows, None)
    assert "too few distinct texts or groups" in capsys.readouterr().err


def test_real_documents_with_shared_sentences_split_without_a_leak():
    found = load(shared("cail2019/loan/train.json"))
    report = audit.audit(found)
    assert report.leaks["dev"].folded == 0
    assert 0.08 < len(found.dev) / 3161 < 0.13
    assert found.train.label_counts.all()
    assert report.label_counts["LN1"] == 390
