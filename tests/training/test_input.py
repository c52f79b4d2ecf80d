"""A model remembers its input, a run knows its rows, and a wrong path or column fails at once."""

import json
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import trainer
from tests import runs
from tests.data.reading import ONE, delimited, load, save
from tests.data.test_exports import FILES, texts
from trainer.data.remembered import Input
from trainer.data.settings import ReadSettings
from trainer.errors import UsageError
from trainer.tasks.card import Card

ROWS = [
    (row["text"], "late ? " * (n % 3), "idle text of no use", "ab"[n % 2])
    for n, row in enumerate(runs.ROWS[:12])
]


@pytest.fixture(scope="module")
def trained(tmp_path_factory, small_inputs):
    """A model of pairs from unusual columns, in a file that needs flags. And what its run said."""
    folder = tmp_path_factory.mktemp("remembers")
    rows = [("Subject", "Reply", "text", "verdict"), *ROWS, ("a", "b", "c", "")]
    data = save(folder / "my rows", delimited(rows, ":"))
    said = runs.here(
        *("--task", "classify", "--model", small_inputs / "bert", "--train", data, "--dev", data),
        *("--text-column", "Subject", "--pair-column", "Reply", "--label-column", "verdict"),
        *("--delimiter", ":", "--skip-bad-rows", "--max-length", 12, "--max-steps", 1),
        *("--output", folder / "the run"),
    )
    return folder / "the run", said


def test_every_next_command_runs_on_the_columns_of_training(trained, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    commands = [shlex.split(line) for line in trained[1].partition("Next:\n")[2].splitlines()]
    assert [command[:2] for command in commands] == [
        ["trainer", "evaluate"],
        ["trainer", "predict"],
    ]
    said = [runs.here(*command[1:]) for command in commands]
    assert all("text from 'Subject', pair from 'Reply'" in each for each in said)
    assert "scores lack 1 row" in capsys.readouterr().out
    assert "of 13 rows are too long" in said[1]
    assert len(runs.lines(tmp_path / "predictions.jsonl")) == 13


@pytest.mark.parametrize(
    ("content", "flags"),
    [
        ("".join(f"{row[0]}\n" for row in ROWS), ["--task", "mlm"]),
        ("Ann - B-A0\nleft go B-V\n\n" * 4, ["--task", "tag", "--predicate-column", 1]),
        (
            [{"post": {"says": "Ann left"}, "marked": [[0, 3, "PER"]]}] * 4,
            ["--task", "tag", "--text-column", "post.says", "--label-column", "marked"],
        ),
    ],
    ids=["mlm", "roles", "spans"],
)
def test_the_next_commands_of_other_tasks(tmp_path, monkeypatch, small_inputs, content, flags):
    monkeypatch.chdir(tmp_path)
    save(tmp_path / "FILE", content)
    model = "--model", small_inputs / "bert", "--max-unknown", 1  # It does not know Ann.
    said = runs.here(*flags, "--train", "FILE", *model, "--max-steps", 1)
    commands = [shlex.split(line)[1:] for line in said.partition("Next:\n")[2].splitlines()]
    assert len(commands) == 2
    for command in commands:
        if command[0] == "train":  # Here FILE stands for labelled rows.
            runs.write_rows(tmp_path / "FILE", runs.ROWS[:4])
        runs.here(*command)


def test_a_refused_file_of_a_version_1_run_offers_its_weights(tmp_path):
    run = shutil.copytree(Path(__file__).parents[1] / "released/format-1/run", tmp_path / "run")
    (run / "summary.json").unlink()
    data = FILES / "two-tag-columns.tsv"
    said = runs.here("--task", "tag", "--train", data, "--output", run, status=2)
    assert "Choose with --label-column" in said
    assert f"--model {run} and another --output" in said


def test_a_model_of_pairs_refuses_single_texts(trained, tmp_path):
    data = save(tmp_path / "rows", [{"text": "alone", "label": "a"}])
    for command in (["evaluate"], ["predict", "--output", tmp_path / "out"]):
        said = runs.here(*command, "--model", trained[0], "--data", data, status=2)
        assert "trained on pairs of texts ('Subject' and 'Reply')" in said
    with pytest.raises(UsageError, match="pairs="):
        trainer.load(trained[0], device="cpu").predict(["alone"])


def test_the_remembered_column_wins_and_another_gets_a_warning(tmp_path, capsys):
    path = FILES / "two-text-columns.csv"
    schema = load(path, ONE, read=ReadSettings(text_column="title")).schema
    assert texts(path, schema)[0] == "awful lamp 0"
    assert texts(path, schema, text_column="text")[0].startswith("It came")
    capsys.readouterr()
    assert texts(save(tmp_path / "rows", [{"text": "a"}]), schema) == ["a"]
    assert "'text' is read, but the model was trained on 'title'" in capsys.readouterr().err


def test_a_version_1_model_reads_as_it_did():
    document = {"task": "classify", "head": "cls", "labels": ["0", "1"], "max_length": 16}
    schema = Card.from_json(document, "trainer.json").schema()
    assert schema.trained_on == Input()
    assert texts(FILES / "query-passage.csv", schema)[0] == "The kettle arrived on Monday"


@pytest.mark.parametrize("version", [1, 2])
def test_a_run_whose_rows_read_differently_stops(tmp_path, monkeypatch, small_inputs, version):
    monkeypatch.chdir(tmp_path)
    flags = ["--task", "classify", "--train", FILES / "query-passage.csv", "--max-steps", 1]
    start = ["--model", small_inputs / "bert", "--output", "run", "--checkpoint-every", 1]
    runs.here(*flags, *start)
    weights = runs.weights(Path("run"))
    Path("run/summary.json").unlink()
    config = json.loads(Path("run/config.json").read_text())
    config["rows"]["train"] = "another hash"
    if version == 1:
        del config["rows"]
        config["steps_per_epoch"] += 1
        shutil.rmtree("run/model")
    Path("run/config.json").write_text(json.dumps(config))
    said = runs.here(*flags, *start, status=2)
    assert ("steps in an epoch was" if version == 1 else "the train rows are not") in said
    model = said.partition("with --model ")[2].split()[0]
    runs.here(*flags, "--model", model, "--output", "on", "--learning-rate", 1e-12)
    name = "bert.encoder.layer.0.output.dense.weight"
    assert runs.weights(Path("on"))[name] == pytest.approx(weights[name], abs=1e-7)


@pytest.mark.parametrize("ranks", [{}, {"HOROVOD_SIZE": "2", "HOROVOD_LOCAL_SIZE": "2"}])
def test_a_wrong_path_or_column_is_found_without_tensorflow(trained, monkeypatch, ranks):
    data = str(FILES / "two-text-columns.csv")
    commands = [
        ["train", "--train", data, "--dev", "nowhere.csv"],
        ["train", "--train", data, "--label-column", "nowhere"],
        ["evaluate", "--model", "./nowhere", "--data", data],
        [
            "predict",
            "--model",
            str(trained[0]),
            "--data",
            data,
            "--output",
            "out",
            "--text-column",
            "nowhere",
        ],
        ["embed", "--model", "owner/model", "--data", "nowhere.csv", "--output", "out"],
    ]
    script = (
        "import contextlib, sys; from trainer.cli.main import main\n"
        f"for command in {commands!r}:\n"
        "    with contextlib.suppress(SystemExit): main(command)\n"
        "assert 'tensorflow' not in sys.modules"
    )
    for name, value in ranks.items():
        monkeypatch.setenv(name, value)
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    errors = [line for line in done.stderr.splitlines() if line.startswith("error:")]
    assert ["nowhere" in line for line in errors] == [True] * len(commands)
