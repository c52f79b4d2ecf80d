import csv
import json
import subprocess
import sys
import unicodedata

import numpy as np
import pytest

from tests.data.reading import LETTERS, NUMBER, ONE, load, save
from tests.support import CHINESE, TINY, shared, trainer
from trainer.cli import audit as command
from trainer.data.audit import audit
from trainer.data.settings import ReadSettings
from trainer.errors import UsageError


def records(*rows):
    return [{"text": text, "labels": labels} for text, *labels in rows]


@pytest.mark.parametrize(
    ("domain", "train", "dev", "leaked", "rare"),
    [
        ("divorce", 7146, 2357, 80, []),
        ("labor", 3462, 1134, 40, [f"LB{n}" for n in range(11, 21)]),
        ("loan", 3161, 1004, 152, [f"LN{n}" for n in range(11, 21)]),
    ],
)
def test_the_known_facts_of_cail(capsys, domain, train, dev, leaked, rare):
    folder = shared(f"cail2019/{domain}")
    files = {"--train": "train.json", "--dev": "dev.json", "--labels": "tags.txt"}
    flags = [word for flag, name in files.items() for word in (flag, str(folder / name))]
    command.run([*flags, "--model", CHINESE, "--json"])
    printed = capsys.readouterr()
    found = json.loads(printed.out)
    assert found["examples"] == {"train": train, "dev": dev}
    assert found["leaked"] == {"dev": leaked}
    assert [label for label, n in found["label_counts"].items() if n < 10] == rare
    assert ("no training row has LB15" in printed.err) == (domain == "labor")
    assert "[UNK]" not in printed.err


def table(name, **options):
    with shared(name).open(encoding="utf-8", newline="") as file:
        return list(csv.reader(file, delimiter="\t", **options))


def tidy(text):
    return unicodedata.normalize("NFC", text.strip())


def assert_texts(split, expected):
    assert len(split) == len(expected)
    for row in range(0, len(split), 3):
        assert split.text(row) == tidy(expected[row])


def test_goemotions_is_read_as_it_is(vocabularies):
    folder = shared("goemotions")
    files = {"dev": folder / "dev.tsv", "labels": folder / "labels.txt"}
    found = load(folder / "train.tsv", vocabulary=vocabularies[TINY], **files)
    rows = table("goemotions/dev.tsv")
    assert (len(found.train), len(found.labels), found.labels[27]) == (43410, 28, "neutral")
    assert_texts(found.dev, [row[0] for row in rows])
    targets = found.dev.targets(np.arange(len(rows)))
    assert [",".join(map(str, np.flatnonzero(row))) for row in targets] == [row[1] for row in rows]


def test_sst2_is_read_as_it_is(vocabularies):
    found = load(shared("sst2/train.tsv"), ONE, vocabularies[TINY], dev=shared("sst2/dev.tsv"))
    rows = table("sst2/dev.tsv", quoting=csv.QUOTE_NONE)[1:]
    assert (len(found.train), found.labels) == (67349, ("0", "1"))
    assert_texts(found.dev, [row[0] for row in rows])
    assert found.dev.positives(np.arange(len(rows)))[1].tolist() == [int(row[1]) for row in rows]


def test_stsb_is_read_as_it_is():
    found = load(shared("stsb/train.tsv"), NUMBER, dev=shared("stsb/dev.tsv"))
    for name, split in found.splits.items():
        rows = table(f"stsb/{name}.tsv", quoting=csv.QUOTE_NONE)[1:]
        assert_texts(split, [row[7] for row in rows])
        assert [split.pair(n) for n in range(len(split))] == [tidy(row[8]) for row in rows]
        scores = split.targets(np.arange(len(split)))[:, 0]
        np.testing.assert_allclose(scores, [float(row[9]) for row in rows], rtol=1e-6)


def test_each_finding(tmp_path):
    train = records(
        ("same text", "Spam", "ham"),
        ("Same  Text", "ham", "Spam"),
        ("disputed", "spam"),
        ("DISPUTED", "ham"),
        ("disputed", "ham spam"),
        ("a" * 30,),
        ("",),
    )
    dev = records(("same text", "ham"), ("ｓａｍｅ text", "ham"), ("中文 ab", "eggs"))
    paths = {name: save(tmp_path / name, rows) for name, rows in [("dev", dev), ("test", dev[2:])]}
    read = ReadSettings(label_case="keep")
    report = audit(load(save(tmp_path / "train", train), read=read, max_length=16, **paths))
    found = json.loads(json.dumps(report.to_json()))
    assert found["leaked"] == {"dev": 1, "test": 0}
    assert found["leaks"]["dev"]["folded"] == 2
    assert found["label_counts"] == {"Spam": 2, "ham": 3, "ham spam": 1, "spam": 1}
    assert found["repeats"]["train"]["duplicates"] == 3
    assert found["repeats"]["train"]["conflicts"] == 1
    assert found["lengths"]["test"]["unknown_share"] == 0.5
    said = "\n".join(report.warnings()).replace(f"{tmp_path}/", "")
    for part in [
        "1 of 3 dev rows are also in train, 2 ignoring width, case and spaces",
        "dev, line 1 is train, line 1",
        "under 10 training rows for 4 labels",
        "labels in dev but not in train count as missed: eggs",
        "'Spam' and 'spam'",
        "several in one: 'ham spam'",
        "train has 1 text with different labels in different rows",
        "see train, line 3 and train, line 4",
        "truncated: 1 of 7 in train. The longest has 32 tokens",
        "train has 1 row with an empty text",
        "50% of the tokens in test are [UNK]",
    ]:
        assert part in said


@pytest.mark.parametrize("blank", ["", "  "])
@pytest.mark.parametrize("row", ["{blank},second {n},{label}", "first {n},{blank},{label}"])
def test_a_pair_that_lacks_one_text_counts_as_empty(tmp_path, row, blank):
    lines = [row.format(blank=blank, n=n, label="ab"[n % 2]) for n in range(5)]
    text = "\n".join(["sentence1,sentence2,label", "both are,here,a", *lines])
    report = audit(load(save(tmp_path / "train.csv", text), ONE, LETTERS, dev_fraction=0))
    assert "train has 5 rows with an empty text." in report.warnings()


def test_clean_data_has_no_warning(tmp_path):
    path = save(tmp_path / "train", records(*((f"row {n}", "ab"[n % 2]) for n in range(200))))
    report = audit(load(path, vocabulary=LETTERS))
    assert report.warnings() == []
    assert (report.examples, report.label_counts) == (
        {"train": 180, "dev": 20},
        {"a": 100, "b": 100},
    )


def test_scores_taken_for_classes(tmp_path):
    path = save(tmp_path / "train", [{"text": f"t{n}", "score": n / 7} for n in range(30)])
    assert any("--task regress" in warning for warning in audit(load(path, ONE)).warnings())


def test_the_command_audits_a_training_job_without_tensorflow(tmp_path):
    train = save(tmp_path / "train.csv", "text,label\n他来了,甲\n他走了,乙\nbad row\n")
    job = save(tmp_path / "job.yaml", f"task: classify\ntrain: {train}\nmodel: {TINY}\nepochs: 2\n")
    flags = ["audit", "--config", job, "--dev", train, "--batch-size", "8"]
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "trainer", *flags, "--skip-bad-rows"],
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert "tensorflow" not in done.stderr
    assert "2 of 2 dev rows are also in train" in done.stderr
    lines = [line.split() for line in done.stdout.splitlines()]
    assert ["also", "in", "train", "2"] in lines
    assert ["甲", "1", "1"] in lines
    assert "train.csv, line 4: it has 1 column" in trainer(*flags, status=2).stderr


def test_only_the_default_model_may_be_out_of_reach(tmp_path, monkeypatch, capsys):
    def unreachable(name, lowercase):
        raise UsageError(f"cannot download {name}")

    monkeypatch.setattr("trainer.models.pretrained.describe", unreachable)
    flags = ["--train", save(tmp_path / "train", records(("one", "a"))), "--json"]
    flags += ["--task", "multilabel"]
    command.run(flags)
    printed = capsys.readouterr()
    assert json.loads(printed.out)["lengths"] == {}
    assert "lengths and [UNK] go unchecked" in printed.err
    with pytest.raises(UsageError, match="cannot download"):
        command.run([*flags, "--model", TINY])
