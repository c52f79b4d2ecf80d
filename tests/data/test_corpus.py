import dataclasses
import hashlib

import numpy as np
import pytest

from tests.data.reading import LETTERS, NONE, NUMBER, ONE, SET, load, save
from trainer import storage
from trainer.data import corpus, hashes
from trainer.data.settings import ReadSettings
from trainer.errors import UsageError
from trainer.text import wordpiece
from trainer.text.tokenizer import Tokenizer

TRAIN = [
    {"text": "abc def", "labels": ["t10", "t2"], "group": "x"},
    {"text": "", "labels": []},
    {"text": "a much longer text than fits", "labels": ["t2"], "group": "y"},
    {"text": "ＡBC  def", "labels": ["t1"], "group": "x"},
]
DEV = [{"text": "zzz", "labels": ["new", "t1"]}]


def same_tokens(one, other):
    return all(map(np.array_equal, dataclasses.astuple(one), dataclasses.astuple(other)))


def test_what_a_split_holds(tmp_path, capsys):
    path = save(tmp_path / "train", TRAIN)
    found = load(path, dev=save(tmp_path / "dev", DEV), max_length=12)
    train, dev = found.train, found.dev
    assert "text from 'text', labels from 'labels', group from 'group'" in capsys.readouterr().err
    assert found.labels == train.labels == ("t1", "t2", "t10")
    assert train.targets(np.array([2, 0, 1])).tolist() == [[0, 1, 0], [0, 1, 1], [0, 0, 0]]
    assert train.label_counts.tolist() == [1, 2, 1]
    assert train.row_lengths.tolist() == [8, 2, 12, 6]
    assert train.truncated.tolist() == [False, False, True, False]
    assert train.groups.tolist() == [0, 1, 2, 0]
    assert train.text_hashes[0] != train.text_hashes[3]
    assert train.folded_hashes[0] == train.folded_hashes[3]
    assert (train.text(3), train.pair(3), train.where(3)) == ("ＡBC  def", None, f"{path}, line 4")
    assert dev.labels == ("t1", "t2", "t10", "new")
    assert dev.targets(np.array([0])).tolist() == [[1, 0, 0, 1]]
    assert [LETTERS.pieces[at] for at in dev.used_ids(100)] == ["[CLS]", "[SEP]", "z", "##z"]
    assert found.test is None


@pytest.mark.parametrize("overlap", [None, 2])
@pytest.mark.parametrize("padding", [0, 70_000])
def test_take_gives_the_tokenisers_ids(tmp_path, overlap, padding):
    unused = tuple(f"[unused{n}]" for n in range(padding))
    vocabulary = wordpiece.from_pieces(unused + LETTERS.pieces, lowercase=True)
    records = [
        {"text": f"t{n}" * (n % 4), "text_pair": str(n**3), "label": n / 2} for n in range(6000)
    ]
    path = save(tmp_path / "train", records)
    found = load(path, NUMBER, vocabulary, max_length=16, window_overlap=overlap)
    assert (found.labels, len(found.train), len(found.dev)) == ((), 5400, 600)
    tokenizer = Tokenizer(vocabulary, 16, overlap)
    for rows in np.array([599, 0, 7, 7, 300]), np.zeros(0, int):
        chosen = [records[int(found.dev.where(row).split()[-1]) - 1] for row in rows]
        expected = tokenizer.encode([r["text"] for r in chosen], [r["text_pair"] for r in chosen])
        assert same_tokens(found.dev.take(rows), expected)
        assert found.dev.row_lengths[rows].tolist() == expected.row_lengths.tolist()
        targets = found.dev.targets(rows)
        assert (targets.dtype, targets.tolist()) == (np.float32, [[r["label"]] for r in chosen])


def test_plain_text_needs_no_labels(tmp_path):
    found = load(save(tmp_path / "train", "one, two\n\nthree\n"), NONE, dev_fraction=0)
    assert [found.train.text(row) for row in range(len(found.train))] == ["one, two", "three"]
    assert (found.labels, found.dev) == ((), None)


def test_a_label_column_with_no_positive_is_still_a_label(tmp_path):
    found = load(save(tmp_path / "train", "text,b,a\none,1,0\ntwo,0,0\n"), dev_fraction=0)
    assert (found.labels, found.train.label_counts.tolist()) == (("a", "b"), [0, 1])


def test_the_labels_file_orders_and_limits_the_labels(tmp_path):
    train, labels = save(tmp_path / "train", TRAIN), save(tmp_path / "labels", "t2\nt10\nt1\nt0\n")
    assert load(train, labels=labels).labels == ("t2", "t10", "t1", "t0")
    with pytest.raises(UsageError, match="dev, line 1: the label 'new' is not in --labels"):
        load(train, labels=labels, dev=save(tmp_path / "dev", DEV))


def test_rows_for_a_finished_model(tmp_path, capsys):
    path = save(tmp_path / "rows", "text,label\nfirst one,1\nsecond one,other\n")
    split = corpus.load_labelled(
        path, ReadSettings(), ONE.for_model(("no", "yes"), {}, None), LETTERS, 10, None
    )
    assert split.labels == ("no", "yes", "other")
    assert split.targets(np.arange(2)).tolist() == [[0, 1, 0], [0, 0, 1]]
    said = capsys.readouterr().err
    assert "count as missed: other" in said
    assert "1 of 2 rows are too long" in said


def test_fingerprints_follow_content_not_paths(tmp_path, bucket):
    path = save(tmp_path / "train", TRAIN)
    storage.upload(tmp_path / "train", remote := storage.join(bucket, "data/other.jsonl"))
    digest = hashlib.sha256((tmp_path / "train").read_bytes()).hexdigest()
    found = load(storage.join(bucket, "data"))
    assert found.fingerprints == load(path).fingerprints == {"train": digest}
    assert found.train.where(0) == f"{remote}, line 1"


def test_stored_hashes_never_change():
    digest = hashlib.blake2b("abc\0中".encode(), digest_size=8).digest()
    assert hashes.exact("abc", "中") == int.from_bytes(digest, "little")
    assert hashes.folded("Ａ b\tC", " 中") == hashes.exact("abc", "中")


@pytest.mark.parametrize(
    ("train", "dev", "kind", "message"),
    [
        ("", DEV, SET, "train has no rows"),
        (TRAIN, "text,labels\n", SET, "dev has no rows"),
        ("text,labels\n,a\n,b\n", DEV, SET, "every text of .*train is empty"),
        ("text,labels\na,\n", DEV, SET, "no row of .*train has a label"),
        ("text,label\na,x\nb,x\n", DEV, ONE, "the one label 'x'"),
        (TRAIN, "text,text_pair,labels\na,b,t1\n", SET, "dev, line 2 has a pair of texts, but"),
    ],
)
def test_data_that_cannot_be_learned_from(tmp_path, train, dev, kind, message):
    with pytest.raises(UsageError, match=message):
        load(save(tmp_path / "train", train), kind, dev=save(tmp_path / "dev", dev))
