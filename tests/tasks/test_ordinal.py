"""The example package, installed with pip and used as a user would."""

import json
import shutil
import subprocess
import sys

import numpy as np

from tests import runs, support

EXAMPLE = support.ROOT / "examples" / "ordinal"
STARS = {"awful": -1, "poor": 0, "fine": 2, "great": 10}


def test_the_example_is_short():
    files = [*EXAMPLE.glob("*.toml"), *EXAMPLE.glob("trainer_ordinal/*.py")]
    assert 50 < sum(len(file.read_text().splitlines()) for file in files) < 150


def test_an_installed_task_trains_resumes_predicts_and_exports(tmp_path):
    source, target = shutil.copytree(EXAMPLE, tmp_path / "source"), tmp_path / "packages"
    pip = [sys.executable, "-m", "pip", "install", "--no-index", "--no-build-isolation"]
    subprocess.run([*pip, "--quiet", "--target", target, source], check=True)

    def trainer(*arguments, **options):
        env = {"PYTHONPATH": str(target)}
        return support.trainer(*arguments, env=env, cwd=tmp_path, **options).stderr

    fillers = ("it was", "so", "really", "just", "quite", "very")
    rows = [{"text": f"{f} {word}", "label": n} for f in fillers for word, n in STARS.items()]
    runs.write_model(tmp_path / "bert", rows)
    runs.write_rows(tmp_path / "train.jsonl", rows)
    runs.write_rows(tmp_path / "dev.jsonl", rows[:8])
    flags = ("--task", "ordinal", "--model", "./bert", "--train", "train.jsonl")
    flags += ("--dev", "dev.jsonl", "--head", "mean", "--level-smoothing", 0.05, "--output", "run")
    flags += ("--max-steps", 120, "--learning-rate", 0.01, "--bias-correction", "--batch-size", 12)
    flags += ("--log-every", 1, "--eval-every", 10, "--checkpoint-every", 80, "--dropout", 0)

    run = tmp_path / "run"
    trainer(*flags, ranks=2)
    summary, losses = runs.summary(run), runs.losses(run)
    errors = [line["dev"]["mae"] for line in runs.lines(run / "metrics.jsonl") if "dev" in line]
    assert (summary["world_size"], summary["best_metric"]) == (2, "mae")
    assert summary["dev"]["mae"] == min(errors) == 0 < max(errors)

    (run / "summary.json").unlink()
    shutil.rmtree(max((run / "checkpoints").iterdir()))
    assert "Resuming from the checkpoint of step 80" in trainer(*flags)
    np.testing.assert_allclose(runs.losses(run), losses, atol=1e-4)

    trainer("predict", "--model", "run", "--data", "dev.jsonl", "--output", "found.jsonl")
    assert (tmp_path / "found.jsonl").read_text().splitlines() == [
        f'{{"label": {row["label"]}}}' for row in rows[:8]
    ]

    trainer("export", "--model", "run", "--format", "savedmodel", "--output", "served")
    about = json.loads((tmp_path / "served" / "export.json").read_text())
    assert (about["task"], about["levels"]) == ("ordinal", sorted(STARS.values()))
    assert about["checked"]["largest_difference"] <= 1e-4

    runs.write_rows(tmp_path / "halves.jsonl", [rows[0], {"text": "so so", "label": 1.5}])
    said = trainer("audit", *flags, "--train", "halves.jsonl", status=2)
    assert "halves.jsonl, line 2: the label 1.5 is not a whole number" in said

    # This process lacks the package.
    said = runs.here("evaluate", "--model", run, "--data", tmp_path / "dev.jsonl", status=2)
    assert "--task ordinal, which is not installed. Install the package trainer-ordinal" in said
