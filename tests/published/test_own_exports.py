"""Our own Hugging Face exports, and our models from the hub: they predict what their runs do."""

import json
import shutil

import pytest

from tests import runs
from tests.models.hub_server import NAME
from tests.models.test_hub import server  # noqa: F401
from tests.published.models import TEXTS, close, edit, predict
from tests.serving.models import export, scores
from trainer.inference import saved

ROWS = [{"note": text, "title": "a column that training left unread"} for text in TEXTS]


def trained_and_exported(folder, bert, rows, *flags):
    data = runs.write_rows(folder / "train.jsonl", rows)
    runs.here(
        *("--model", bert, "--train", data, "--dev", data, "--max-steps", 2, "--max-length", 24),
        *("--head", "cls", "--learning-rate", 0.01, "--output", folder / "run", *flags),
    )
    export(folder / "run", "huggingface", folder / "export", "--lossy")
    return folder / "run", folder / "export"


@pytest.fixture(scope="module")
def multilabel(small_inputs, tmp_path_factory):
    folder = tmp_path_factory.mktemp("multilabel")
    rows = [{"note": row["text"], "labels": row["labels"]} for row in runs.ROWS[:40]]
    (folder / "rules").write_text(f"{next(r for r in rows if r['labels'])['labels'][0]}: the\n")
    flags = ("--text-column", "note", "--rules", folder / "rules", "--window-overlap", 4)
    return trained_and_exported(folder, small_inputs / "bert", rows, *flags)


def test_thresholds_rules_windows_and_columns_are_kept(multilabel, server, tmp_path):  # noqa: F811
    expected, _ = predict(multilabel[0], ROWS, tmp_path)
    assert (scores(expected) == 1).any()  # by the rule
    for folder in (multilabel[0] / "model", multilabel[1]):
        found, _ = predict(f"{NAME}@{server.push(folder)}", ROWS, tmp_path)
        close(scores(found), scores(expected))
        assert [record["labels"] for record in found] == [record["labels"] for record in expected]
    ours, exported = (saved.tuned_card(str(model)).tuned["thresholds"] for model in multilabel)
    assert exported == pytest.approx(ours)
    assert set(ours) != {0.5}


def test_an_export_of_the_first_release_has_its_thresholds(multilabel, tmp_path):
    folder = shutil.copytree(multilabel[1], tmp_path / "export")
    about = json.loads((folder / "export.json").read_text())
    del about["input"], about["label_names"]
    (folder / "export.json").write_text(json.dumps(about))
    assert saved.tuned_card(str(folder)).tuned["thresholds"] == about["thresholds"]


def test_thresholds_are_not_used_for_a_model_that_has_changed(multilabel, tmp_path):
    folder = shutil.copytree(multilabel[1], tmp_path / "export")
    edit(folder / "config.json", transformers_version="trained further")
    said = predict(folder, [{"text": TEXTS[0]}], tmp_path)[1]
    assert "config.json of" in said
    assert "has changed since it was exported" in said
    assert "each label's is 0.5" in said


def test_a_regressor_keeps_the_units_of_its_data(small_inputs, tmp_path):
    rows = [{"text": text, "label": 1000 + 10 * at} for at, text in enumerate(TEXTS)]
    models = trained_and_exported(tmp_path, small_inputs / "bert", rows, "--task", "regress")
    expected, found = (predict(model, rows, tmp_path)[0] for model in models)
    assert found == expected
    assert all(900 < record["label"] < 1200 for record in found)


def test_an_encoder_alone_says_so(small_inputs, tmp_path):
    flags = (small_inputs / "bert", runs.ROWS[:20], "--head", "mean")
    _, folder = trained_and_exported(tmp_path, *flags)
    assert "is an export of the encoder alone" in predict(folder, ROWS, tmp_path, status=2)[1]
