"""`trainer.evaluate` and `trainer.export`, and the keywords that editors are shown."""

import inspect
import json
import runpy
import subprocess
import sys

import pandas as pd
import pytest

import trainer
from tests import runs, support
from trainer.settings import declared
from trainer.training.settings import TrainSettings


def test_the_keywords_are_the_settings():
    assert inspect.signature(trainer.train).parameters.keys() == {"ranks", *declared(TrainSettings)}
    script = runpy.run_path(str(support.ROOT / "scripts/python_stub.py"))
    assert script["STUB"].read_text() == script["render"](), "run scripts/python_stub.py"


def test_the_package_of_the_exports_does_not_hide_the_function():
    code = "import trainer.exporting.settings, trainer; assert callable(trainer.export)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_wrong_keyword_is_named():
    with pytest.raises(trainer.TrainerError, match="Did you mean --max-length"):
        trainer.evaluate("run", "rows.csv", max_lenght=9)
    with pytest.raises(trainer.TrainerError, match="--format takes one of"):
        trainer.export("run", "folder", format="gguf")


@pytest.fixture(scope="module")
def result(small_inputs, tmp_path_factory):
    run, rows = tmp_path_factory.mktemp("run"), tmp_path_factory.mktemp("rows") / "rows.jsonl"
    flags = "--model", small_inputs / "bert", "--train", runs.write_rows(rows, runs.ROWS[:67])
    runs.here(*flags, "--max-steps", 2, "--output", run)
    return trainer.TrainResult(str(run), runs.summary(run), "cpu")


@pytest.mark.long
@pytest.mark.parametrize("ranks", [1, 2])
def test_evaluate_gives_what_the_command_prints(result, tmp_path, capsys, ranks):
    rows = runs.ROWS[60:100]
    data = runs.write_rows(tmp_path / "rows.jsonl", rows)
    runs.here("evaluate", "--model", result.output, "--data", data, "--json", "--max-length", 9)
    printed = json.loads(capsys.readouterr().out)
    found = trainer.evaluate(result, pd.DataFrame(rows), max_length=9, ranks=ranks)
    assert found.keys() == printed.keys()
    numbers = {key: value for key, value in printed.items() if isinstance(value, int | float)}
    assert {key: found[key] for key in numbers} == pytest.approx(numbers, abs=1e-5)
    assert found["all_rows"]["examples"] == len(rows)


@pytest.mark.long
def test_export_writes_what_the_command_writes(result, tmp_path):
    flags = "--model", result.output, "--format", "huggingface", "--lossy"
    runs.here("export", *flags, "--output", tmp_path / "command")
    trainer.export(result, tmp_path / "function", format="huggingface", lossy=True)
    assert runs.files(tmp_path / "function") == runs.files(tmp_path / "command")
    with pytest.raises(trainer.TrainerError, match="--overwrite"):
        trainer.export(result, tmp_path / "function", format="huggingface", lossy=True)
