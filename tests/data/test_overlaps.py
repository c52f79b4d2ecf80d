"""A held-out dev keeps overlapping texts on one side, and every label's share of the rows."""

import random
import string

import numpy as np
import pytest

from tests.data.reading import ONE, load, save
from tests.support import shared
from trainer.data import overlaps

CHINESE = [chr(0x4E00 + 37 * n) for n in range(300)]


def families(seed, count=150, letters=string.ascii_lowercase, space=" "):
    """Sentences, each with phrases of it and a copy that has one word changed."""
    chance, records = random.Random(seed), []

    def word():
        return "".join(chance.choices(letters, k=5))

    for family in range(count):
        words = [word() for _ in range(20)]
        edited = [*words[:7], word(), *words[8:]]
        for each in (words, edited, words[:6], words[10:16], words[12:]):
            records.append({"text": space.join(each), "label": family % 3, "family": family})
    chance.shuffle(records)
    return records


def sides(records, found):
    family = {record["text"]: record["family"] for record in records}
    return [{family[s.text(row)] for row in range(len(s))} for s in (found.train, found.dev)]


@pytest.mark.parametrize("how", [{}, {"folds": 5, "fold": 2}], ids=["dev", "fold"])
@pytest.mark.parametrize("script", [{}, {"letters": CHINESE, "space": ""}])
def test_phrases_and_edited_copies_stay_with_their_sentence(tmp_path, how, script):
    records = families(0, **script)
    path = save(tmp_path / "train", records)
    train, dev = sides(records, load(path, ONE, **how))
    assert (train & dev, len(dev)) == (set(), 30 if how else 15)
    train, dev = sides(records, load(path, ONE, dev_split="exact", **how))
    assert len(train & dev) > 15


def test_a_sample_of_the_shingles_still_finds_most(tmp_path, monkeypatch):
    monkeypatch.setattr(overlaps, "_MOST_SHINGLES", 0)
    records = families(1)
    found = overlaps.containers(load(save(tmp_path / "train", records), ONE, dev_fraction=0).train)
    family = np.array([record["family"] for record in records])
    assert (family[found] == family).all()
    assert (found != np.arange(len(found))).sum() > 0.8 * 4 * 150


def test_a_shared_signature_is_no_overlap(tmp_path):
    signature = " Sent from my phone. This message is confidential and for its addressee alone." * 3
    records = [record | {"text": record["text"] + signature} for record in families(2)]
    found = overlaps.containers(load(save(tmp_path / "train", records), ONE, dev_fraction=0).train)
    family = np.array([record["family"] for record in records])
    assert (family[found] == family).all()


def test_a_template_for_each_label_is_split_like_any_rows(tmp_path):
    texts = [
        "where is the parcel that I ordered",
        "please refund what I paid for",
        "cancel it now:",
    ]
    records = [{"text": f"{text} {n}", "label": text} for text in texts for n in range(50)]
    assert load(save(tmp_path / "train", records), ONE).dev.label_counts.tolist() == [5, 5, 5]


@pytest.mark.parametrize("largest", [600, 3000])
def test_many_small_classes_leave_the_largest_its_share(tmp_path, largest):
    sizes = {"large": largest} | {f"small{n}": 2 for n in range(largest)}
    records = [{"text": f"{n} {k}", "label": k} for k, size in sizes.items() for n in range(size)]
    found = load(save(tmp_path / "train", records), ONE)
    assert found.dev.label_counts[found.labels.index("large")] == largest // 10
    assert found.train.label_counts.all()
    assert len(found.dev) <= 0.125 * len(records)


def test_rows_without_a_label_get_their_share(tmp_path):
    records = [{"text": f"{n}", "labels": [f"l{n // 2}"] * (n < 800)} for n in range(1000)]
    dev = load(save(tmp_path / "train", records)).dev
    assert len(dev) - dev.label_counts.sum() == 20


def test_the_phrases_of_sst2_go_with_their_sentences():
    found = load(shared("sst2/train.tsv"), ONE)
    train = "\n".join(found.train.whole_texts(np.arange(len(found.train))))
    phrases = [
        text for row in range(0, len(found.dev), 20) if len(text := found.dev.text(row)) > 40
    ]
    assert np.mean([phrase in train for phrase in phrases]) < 0.02
