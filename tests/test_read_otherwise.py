"""An unfinished run of an earlier release, on files or a model that now read differently.

Two builds of 0.1.0 wrote the runs in `released/read-otherwise`: one from before runs had a hash
of their rows, and the last. Each was run to its end, and lost its summary and its last checkpoint.
"""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest

from tests import runs
from tests.support import ROOT

STORED = ROOT / "tests" / "released" / "read-otherwise"
OTHER_ROWS = "the train rows are not those that it began with"
OTHER_FILES = "it read every file in splits, as --train 'splits/*' still does"
CAUSES = {
    "with-hash/korean": OTHER_ROWS,
    "with-hash/thai": OTHER_ROWS,
    "with-hash/merged": OTHER_ROWS,
    "with-hash/splits": OTHER_FILES,
    "with-hash/prompt": "its passages had no prompt, and now have the model's 'bob '",
    "without-hash/merged": "the label 'oslo' was given 2 times, and now 4",
    "without-hash/splits": OTHER_FILES,
}

pytestmark = pytest.mark.long


@pytest.fixture(autouse=True)
def copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED, tmp_path / "copy"))


def command(run):
    return "--config", f"{Path(run).name}.yaml", "--output", run


@pytest.mark.parametrize("run", CAUSES)
def test_it_stops_unharmed_and_its_advice_goes_on_from_its_weights(run):
    before = runs.files(Path(run))
    said = runs.here(*command(run), status=2)
    assert CAUSES[run] in said
    assert runs.files(Path(run)) == before
    model = re.search(r"with --model (\S+) and another --output", said)[1]
    flags = "--max-steps", 1, "--learning-rate", 1e-9, "--max-unknown", 1
    runs.here(*command(run), "--model", model, "--output", "next", *flags)
    then, now = (runs.weights(Path(each))[runs.WORDS] for each in (run, "next"))
    np.testing.assert_allclose(now, then, atol=1e-6)


@pytest.mark.parametrize("run", ["with-hash/prompt", "with-hash/splits"])
def test_one_that_stored_no_model_offers_its_checkpoint(run):
    shutil.rmtree(f"{run}/model")
    assert f"--model {run}/encoder " in runs.here(*command(run), status=2)
    runs.here(*command(run), "--model", f"{run}/encoder", "--output", "next", "--max-steps", 1)


@pytest.mark.parametrize("run", ["with-hash/splits", "without-hash/splits"])
def test_a_folder_given_as_a_pattern_resumes_to_the_same_losses(run):
    assert "checkpoint of step 4" in runs.here(*command(run), "--train", "splits/*")
    np.testing.assert_allclose(runs.losses(Path(run)), runs.losses(STORED / run), atol=1e-5)


def test_one_from_a_model_with_a_passage_prompt_starts_afresh_with_it():
    runs.here(*command("with-hash/prompt"), "--overwrite")
    assert '"document": "bob "' in Path("with-hash/prompt/model/trainer.json").read_text()
    Path("with-hash/prompt/summary.json").unlink()
    assert "Resuming" in runs.here(*command("with-hash/prompt"))
