"""`trainer compare`, on made-up run folders."""

import json
import re
from pathlib import Path

import pytest

from trainer import formats
from trainer.cli import compare
from trainer.errors import UsageError

SETTINGS = {
    "task": "classify",
    "train": "a.csv",
    "dev": "b.csv",
    "seed": 42,
    "learning_rate": 5e-5,
    "epochs": 3.0,
}
FINGERPRINTS = {"train": "1" * 64, "dev": "2" * 64}
DEV = {"examples": 100, "accuracy": 0.83, "seen_examples": 0, "chose": {}}


@pytest.fixture
def run(tmp_path):
    def make(name, dev=DEV, fingerprints=FINGERPRINTS, automatic=(), **settings):
        folder = tmp_path / name
        folder.mkdir()
        settings = SETTINGS | {"output": str(folder)} | settings
        config = {"settings": settings, "fingerprints": fingerprints, "automatic": automatic}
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


UNSEEN = {"examples": 60, "accuracy": 0.72}
LEAKY = {
    "format 1": DEV | {"seen_examples": 40, "unseen": UNSEEN},
    "format 2": DEV | UNSEEN | {"seen_examples": 40, "all_rows": DEV},
}


@pytest.mark.parametrize("leaky", LEAKY.values(), ids=LEAKY)
def test_seen_rows_have_no_say_in_the_winner(run, as_json, leaky):
    found = as_json(run("leaky", leaky), run("fair", DEV | {"accuracy": 0.75}, epochs=1.0))
    assert (found["best"], found["groups"][0]["mean"]) == (1, 0.72)


@pytest.mark.parametrize("leaky", LEAKY.values(), ids=LEAKY)
def test_it_shows_the_settings_that_differ_and_every_score(run, shown, leaky):
    runs = run("one"), run("two", leaky, learning_rate=1e-4), run("three", None)
    rows, warnings = shown(*runs)

    assert rows[""] == ["one", "two", "three"]
    assert [title for title in rows if title.startswith("--")] == ["--learning-rate"]
    assert rows["--learning-rate"] == ["5e-05", "0.0001", "5e-05"]
    assert rows["status"] == ["finished", "finished", "unfinished"]
    assert rows["dev, all rows: accuracy"] == ["0.8300", "0.8300", "-"]
    assert rows["dev accuracy"] == ["0.8300", "0.7200", "-"]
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


@pytest.fixture
def seeds(run):
    def make(name, scores, metric="accuracy", **settings):
        devs = (score and {"examples": 100, metric: score} for score in scores)
        return [run(f"{name}{at}", dev, seed=at, **settings) for at, dev in enumerate(devs)]

    return make


@pytest.fixture
def as_json(capsys):
    def show(*runs):
        compare.run([*runs, "--json"])
        return json.loads(capsys.readouterr().out)

    return show


def test_seeds_are_grouped_and_compared_in_pairs(seeds, shown, as_json):
    """The seeds spread far more than the settings differ, so only pairing tells them apart."""
    runs = [
        *seeds("low", [0.60, 0.70, 0.80], epochs=1.0),
        *seeds("high", [0.62, 0.721, 0.819], epochs=2.0)[::-1],
        *seeds("noisy", [0.70, 0.50, 0.84], epochs=4.0),
    ]
    found = as_json(*runs)
    low, _, noisy = found["groups"]
    assert (found["metric"], found["best"]) == ("accuracy", 1)
    assert (low["settings"], low["runs"]) == ({"epochs": 1.0}, runs[:3])
    assert (low["mean"], low["std"]) == pytest.approx((0.7, 0.1))
    assert low["behind_best"]["low"] > 0 > noisy["behind_best"]["low"]
    assert "It beats the next, --epochs 1: the gap is 0.0200 over 3 pairs" in found["verdict"]
    rows, _ = shown(*runs)
    assert rows["2"] == ["3 of 3", "0.7200", "0.0995", "-", "-", "best"]
    assert rows["4"][-1] == "cannot be told from the best"


@pytest.mark.parametrize(
    ("other", "verdict"),
    [
        ([0.81, 0.78, 0.80], "It cannot be told from the next, --epochs 1: the gap is 0.0033"),
        ([0.5], "that takes at least two seeds or folds"),
        ([0.9, 0.9, None], "The choice leaves out 1 incomplete setting."),
        ([0.9, 0.9, float("nan")], "The choice leaves out 1 incomplete setting."),
    ],
)
def test_what_the_scores_cannot_show_is_said(seeds, as_json, other, verdict):
    found = as_json(*seeds("a", [0.80, 0.79, 0.81]), *seeds("b", other, epochs=1.0))
    assert found["best"] == 0
    assert verdict in found["verdict"]


def test_the_lowest_loss_is_best(seeds, as_json):
    high = seeds("a", [2.0, 2.1], "loss", task="mlm")
    found = as_json(*high, *seeds("b", [1.0, 1.11], "loss", task="mlm", epochs=1.0))
    assert found["best"] == 1
    assert found["groups"][0]["behind_best"]["mean"] == pytest.approx(0.995)


def test_test_scores_have_no_say(seeds, as_json):
    runs = [*seeds("a", [0.8, 0.8]), *seeds("b", [0.7, 0.7], epochs=1.0)]
    for path, score in zip(runs, (0.1, 0.2, 0.9, 0.9), strict=True):
        file = Path(path, "summary.json")
        test = {"test": {"examples": 9, "accuracy": score}}
        file.write_text(json.dumps(json.loads(file.read_text()) | test))
    found = as_json(*runs)
    assert found["best"] == 0
    assert "The best setting's mean test accuracy is 0.1500" in found["verdict"]


def test_no_setting_is_chosen_across_different_dev_files(seeds, as_json):
    other = seeds("b", [0.9, 0.9], fingerprints=FINGERPRINTS | {"dev": "3" * 64})
    found = as_json(*seeds("a", [0.8, 0.8]), *other)
    assert (found["best"], len(found["groups"])) == (None, 2)
    assert "not scored on the same dev rows" in found["verdict"]


def test_what_does_not_affect_a_result_does_not_split_a_group(run, as_json):
    runs = [run("a"), run("b", seed=1, train="moved/a.csv", token_cap=512)]
    assert [group["runs"] for group in as_json(*runs)["groups"]] == [runs]
    same_seed = as_json(runs[0], runs[0], run("c", token_cap=512))["groups"]
    assert [(group["settings"], len(group["runs"])) for group in same_seed] == [
        ({"token_cap": None}, 1),
        ({"token_cap": 512}, 1),
    ]


def test_what_the_trainer_chose_for_each_seed_does_not_split_a_group(run, as_json):
    runs = [run(f"{n}", automatic=["epochs"], seed=n, epochs=4.0 + n) for n in (0, 1)]
    groups = as_json(*runs, run("given", epochs=9.0))["groups"]
    assert [len(group["runs"]) for group in groups] == [2, 1]
