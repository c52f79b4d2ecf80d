"""`trainer compare`, on made-up run folders."""

import json
import re

import pytest

from trainer import formats
from trainer.cli import compare
from trainer.errors import UsageError

SETTINGS = {"train": "a.csv", "dev": "b.csv", "seed": 42, "learning_rate": 5e-5, "epochs": 3.0}
FINGERPRINTS = {"train": "1" * 64, "dev": "2" * 64}
DEV = {"examples": 100, "accuracy": 0.83, "seen_examples": 0, "unseen": None, "chose": {}}


@pytest.fixture
def run(tmp_path):
    def make(name, dev=DEV, fingerprints=FINGERPRINTS, **settings):
        folder = tmp_path / name
        folder.mkdir()
        settings = SETTINGS | {"output": str(folder)} | settings
        config = {"settings": settings, "fingerprints": fingerprints}
        (folder / "config.json").write_bytes(formats.encode("run folder", config))
        if dev:
            summary = {"status": "finished", "steps": 9, "dev": dev, "test": None}
            (folder / "summary.json").write_bytes(formats.encode("run folder", summary))
        return str(folder)

    return make


@pytest.fixture
def shown(capsys):
    def show(*runs):
        compare.run(runs)
        out, err = capsys.readouterr()
        rows = [re.split(r"\s{2,}", line) for line in out.splitlines() if line]
        return {title: cells for title, *cells in rows}, err

    return show


def test_it_shows_the_settings_that_differ_and_every_score(run, shown):
    leaky = DEV | {"seen_examples": 40, "unseen": {"examples": 60, "accuracy": 0.72}}
    runs = run("one"), run("two", leaky, learning_rate=1e-4), run("three", None)
    rows, warnings = shown(*runs)

    assert rows[""] == ["one", "two", "three"]
    assert [title for title in rows if title.startswith("--")] == ["--learning-rate"]
    assert rows["--learning-rate"] == ["5e-05", "0.0001", "5e-05"]
    assert rows["status"] == ["finished", "finished", "unfinished"]
    assert rows["dev accuracy"] == ["0.8300", "0.8300", "-"]
    assert rows["dev unseen accuracy"] == ["0.8300", "0.7200", "-"]
    assert rows["dev rows seen in training"] == ["-", "40", "-"]
    assert not warnings


def test_a_file_that_changed_under_one_name_is_a_difference(run, shown):
    rows, warnings = shown(run("one"), run("two", fingerprints=FINGERPRINTS | {"dev": "3" * 64}))
    assert rows["--dev"] == ["b.csv (22222222)", "b.csv (33333333)"]
    assert "dev scores do not compare" in warnings


def test_another_seed_holds_out_other_rows(run, shown):
    held_out = {"fingerprints": {"train": "1" * 64}}
    assert "do not compare" in shown(run("a", **held_out), run("b", **held_out, seed=1))[1]
    assert not shown(run("c"), run("d", seed=1))[1]


def test_json(run, capsys):
    runs = [run("one"), run("two", epochs=5.0)]
    compare.run([*runs, "--json"])
    found = json.loads(capsys.readouterr().out)
    assert (found["runs"], found["settings"]) == (runs, {"epochs": [3.0, 5.0]})
    assert [summary["dev"] for summary in found["summaries"]] == [DEV, DEV]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("config.json", None, "is not a run folder"),
        ("config.json", '{"hidden_size": 128}', "is not a run folder"),
        ("summary.json", '{"status": ', "summary.json is damaged"),
        ("summary.json", '{"format_version": 99}', "Upgrade trainer"),
    ],
)
def test_what_is_not_a_run_is_named(run, tmp_path, name, content, message):
    runs = [run("good"), run("bad")]
    (tmp_path / "bad" / name).unlink()
    if content:
        (tmp_path / "bad" / name).write_text(content)
    with pytest.raises(UsageError, match=message):
        compare.run(runs)
