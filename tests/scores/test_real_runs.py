"""A run, a second one that starts from it, and a later `evaluate`, all on real weights."""

import json
import shutil

import pytest

from tests.scores import made_up
from tests.support import TINY, trainer
from trainer import demo
from trainer.errors import UsageError
from trainer.inference import saved
from trainer.models import hub


def summary(run):
    return json.loads((run / "summary.json").read_text())


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """Each dev file has 10 rows of the first training file and 5 of the second."""
    folder = tmp_path_factory.mktemp("real")
    with open(demo.FILES["train"], encoding="utf-8") as file:
        rows = [json.loads(line) for line in file][::2]
    made_up.save(folder / "first", rows[:100])
    made_up.save(folder / "second", rows[100:180])
    made_up.save(folder / "first-dev", rows[90:105] + rows[180:210])
    made_up.save(folder / "second-dev", rows[90:105] + rows[180:215])
    return folder


def train(files, data, model, *flags):
    output = files / f"{data}-run"
    given = ["--train", files / data, "--dev", files / f"{data}-dev", "--output", output]
    return output, trainer(*given, "--model", model, "--learning-rate", 1e-3, *flags).stderr


@pytest.fixture(scope="module")
def parent(files):
    return train(files, "first", TINY, "--max-steps", 16, "--eval-every", 8)


@pytest.fixture(scope="module")
def child(files, parent):
    return train(files, "second", parent[0], "--max-steps", 2)


def test_a_run_ends_with_its_scores_twice_and_a_report(parent):
    run, said = parent
    dev = summary(run)["dev"]
    assert (dev["examples"], dev["seen_examples"], dev["all_rows"]["examples"]) == (35, 10, 45)
    assert dev["all_rows"]["chose"] == {"step": 45, "thresholds": 45}
    report = made_up.Page((run / "report.html").read_bytes())
    for view in (dev, dev["all_rows"]):
        assert f"{view['score']:.4f}" in said.partition("dev, unseen rows")[2]
        assert f"{view['score']:.4f}" in report.sections["scores"]
    assert {"training", "audit", "labels-dev", "mistakes"} <= report.sections.keys()
    assert (run / "report.html").stat().st_mtime_ns <= (run / "summary.json").stat().st_mtime_ns
    assert {path.name for path in (run / "model").iterdir()} == {*saved.FILES} - {saved.SEEN}


def test_a_model_has_seen_what_its_parent_saw(child):
    run, said = child
    dev = summary(run)["dev"]
    assert dev["seen_examples"] == 15
    assert dev["all_rows"]["chose"] == {"step": 50, "thresholds": 50}
    assert "was itself trained on 10 dev rows" in said


@pytest.mark.parametrize("part", ["", "model/"])
def test_evaluate_needs_only_the_run_folder_to_say_the_same(files, child, tmp_path, part):
    model = f"{shutil.copytree(child[0], tmp_path / 'run')}/{part}"
    done = trainer("evaluate", "--model", model, "--data", files / "second-dev", "--json")
    expected = summary(child[0])["dev"]
    for view in (expected, expected["all_rows"]):  # Only training has these.
        del view["untrained"], view["linear_baseline"]
    assert json.loads(done.stdout) == expected
    assert "trained on 15 of the 50" in done.stderr
    assert "The data rows chose the best step" in done.stderr


def test_missing_hashes_are_a_warning_and_damaged_ones_an_error(parent, tmp_path, capsys):
    model = shutil.copytree(parent[0], tmp_path / "run")
    whole = (model / saved.SEEN).read_bytes()
    for damaged in (b"", whole[:-30], whole[:300] + b"12345678" + whole[308:]):
        (model / saved.SEEN).write_bytes(damaged)
        with pytest.raises(UsageError, match=r"seen\.npz is damaged"):
            saved.seen_texts_of(hub.locate(str(model)))
    (model / saved.SEEN).unlink()
    assert saved.seen_texts_of(hub.locate(str(model))) is None
    assert "no telling which rows" in capsys.readouterr().err


def test_compare_reads_real_runs_without_tensorflow(parent, child):
    done = trainer("compare", parent[0], child[0], env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert "--max-steps" in done.stdout
    assert "--learning-rate" not in done.stdout
    assert f"{summary(child[0])['dev']['all_rows']['score']:.4f}" in done.stdout
    assert "trainer.report.compare" in done.stderr
    assert "tensorflow" not in done.stderr
