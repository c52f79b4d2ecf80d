"""Calibration and abstention, from training to every way of using the model."""

import json
import shutil

import numpy as np
import pytest
from sklearn.metrics import log_loss

import trainer
from tests import runs
from tests.scores.made_up import Page
from tests.trust import made_up
from trainer.inference import saved
from trainer.tasks import row_blocks

TEST = made_up.rows(600, 2)
SHORT = "--max-steps", 80, "--eval-every", 40, "--checkpoint-every", 40, "--learning-rate", 1e-2


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("trusted")


@pytest.fixture(scope="module")
def flags(folder):
    given = made_up.inputs(folder, train=made_up.rows(600, 0), dev=made_up.rows(600, 1), test=TEST)
    return *given, *SHORT, "--head", "cls", "--head-learning-rate", 2e-3


@pytest.fixture(scope="module")
def run(folder, flags):
    said = runs.here(*flags, "--target-precision", 0.95, "--output", folder / "run")
    assert "for a precision of 0.95 with 95% confidence" in said
    return folder / "run"


@pytest.fixture(scope="module")
def raw(folder, flags):
    runs.here(*flags, "--no-calibrate", "--output", folder / "raw")
    return folder / "raw"


def predicted(model, data, output):
    runs.here("predict", "--model", model, "--data", data, "--output", output, "--overwrite")
    records = runs.lines(output)
    return records, np.array([list(record["scores"].values()) for record in records])


@pytest.fixture(scope="module")
def predictions(run, folder):
    return predicted(run, folder / "test.jsonl", folder / "predicted.jsonl")


def test_only_the_output_layer_is_scaled(run, raw):
    ours, plain = runs.summary(run)["test"], runs.summary(raw)["test"]
    scale, before = ours["calibration"]["applied"]["scale"], runs.weights(raw)
    for name, value in runs.weights(run).items():
        by = scale if name.startswith("classifier") else 1
        np.testing.assert_allclose(value, before[name] * by, rtol=1e-6, err_msg=name)
    assert ours["accuracy"] == plain["accuracy"]
    assert ours["calibration"]["error"] < plain["calibration"]["error"] / 2
    assert plain["calibration"]["applied"] is None


def test_the_summary_describes_what_predict_writes(run, predictions):
    (records, scores), test = predictions, runs.summary(run)["test"]
    truth, promise = [row["label"] for row in TEST], test["abstention"]
    assert test["loss"] == pytest.approx(log_loss(truth, np.float32(scores)), abs=1e-5)
    assert [r["abstain"] for r in records] == list(scores.max(axis=1) < promise["threshold"])
    right = [r["label"] == own for r, own in zip(records, truth, strict=True) if not r["abstain"]]
    assert 0.2 < promise["answered"] == len(right) / len(truth) < 1
    assert promise["precision"] == np.mean(right)
    found = trainer.load(run).predict([row["text"] for row in TEST])
    assert [r["abstain"] for r in found] == [r["abstain"] for r in records]


def test_dev_gives_no_precision_of_the_threshold_that_it_chose(run, folder, capsys):
    runs.here("evaluate", "--model", run, "--data", folder / "dev.jsonl", "--json")
    found, dev = json.loads(capsys.readouterr().out), runs.summary(run)["dev"]
    assert found["abstention"] == dev["abstention"]
    assert dev["abstention"]["precision"] is None
    assert found["calibration"]["cross_fitted"]
    assert found["calibration"]["error"] == pytest.approx(dev["calibration"]["error"], abs=2e-4)


def test_the_report_has_the_curves_and_pairs_before_the_long_tables(run):
    report = Page((run / "report.html").read_bytes())
    assert list(report.sections)[:4] == ["scores", "pairs", "calibration", "training"]
    for each in runs.summary(run)["test"]["calibration"]["curve"]:
        assert any(t.startswith(f"{each['count']} scored") for t in report.sections["calibration"])


def test_a_dev_that_is_too_small_is_refused_at_once(flags, tmp_path):
    said = runs.here(*flags, "--target-precision", 0.999, "--output", tmp_path, status=2)
    assert "needs at least 2,995 dev rows" in said
    assert "there are 600" in said


@pytest.mark.long
def test_a_promise_that_dev_cannot_give_is_not_made(flags, folder, tmp_path):
    said = runs.here(*flags, "--target-precision", 0.994, "--output", tmp_path / "run")
    rows = runs.summary(tmp_path / "run")["dev"]["abstention"]["rows_needed"]
    assert f"About {rows:,} rows in dev would do" in said
    records, _ = predicted(tmp_path / "run", folder / "test.jsonl", tmp_path / "out.jsonl")
    assert all(record["abstain"] for record in records)


@pytest.mark.long
@pytest.mark.parametrize("form", ["onnx", "pb", "savedmodel"])
def test_an_export_is_calibrated_and_abstains(run, predictions, form, tmp_path):
    import onnxruntime
    import tensorflow as tf
    import tokenizers

    from trainer.tasks.signature import padded

    runs.here("export", "--model", run, "--format", form, "--output", tmp_path)
    tokenizer = tokenizers.Tokenizer.from_file(str(tmp_path / "tokenizer.json"))
    inputs = padded(tokenizer.encode_batch([row["text"] for row in TEST]))
    if form == "onnx":
        session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
        scores, abstain = session.run(["scores", "abstain"], inputs)
    else:
        with tf.compat.v1.Session(graph=tf.Graph()) as session:
            names = {"scores": "scores:0", "abstain": "abstain:0"}
            if form == "pb":
                data = (tmp_path / "model.pb").read_bytes()
                tf.import_graph_def(tf.compat.v1.GraphDef.FromString(data), name="")
            else:
                loaded = tf.compat.v1.saved_model.load(session, ["serve"], str(tmp_path))
                served = loaded.signature_def["serving_default"].outputs
                names = {name: served[name].name for name in names}
            feed = {f"{name}:0": array for name, array in inputs.items()}
            scores, abstain = session.run(list(names.values()), feed)
    np.testing.assert_allclose(scores, predictions[1], atol=1e-5)
    assert abstain.tolist() == [record["abstain"] for record in predictions[0]]


@pytest.mark.long
def test_transformers_is_calibrated_but_cannot_abstain(run, predictions, folder, tmp_path):
    import transformers

    export = "export", "--model", run, "--format", "huggingface", "--output", tmp_path / "hf"
    assert "which transformers cannot do" in runs.here(*export, status=2)
    runs.here(*export, "--lossy")
    pipeline = transformers.pipeline("text-classification", str(tmp_path / "hf"))
    theirs = [found["score"] for found in pipeline([row["text"] for row in TEST[:20]])]
    assert theirs == pytest.approx(predictions[1][:20].max(axis=1), abs=1e-5)
    records, _ = predicted(tmp_path / "hf", folder / "test.jsonl", tmp_path / "out.jsonl")
    assert [r["abstain"] for r in records] == [r["abstain"] for r in predictions[0]]


@pytest.mark.long
@pytest.mark.parametrize("step", [40, 80])
def test_a_resumed_run_is_calibrated_once(run, flags, step, tmp_path):
    copy = shutil.copytree(run, tmp_path / "run")
    runs.rewind(copy, step)
    shutil.rmtree(copy / "model")
    runs.here(*flags, "--target-precision", 0.95, "--output", copy)
    assert runs.summary(copy)["test"] == runs.summary(run)["test"]
    np.testing.assert_equal(runs.weights(copy), runs.weights(run))


@pytest.mark.long
def test_compacted_outputs_give_the_same_calibration_and_threshold(
    run, flags, tmp_path, monkeypatch
):
    monkeypatch.setattr(row_blocks, "MOST_CELLS_IN_FP32", 0)
    runs.here(*flags, "--target-precision", 0.95, "--output", tmp_path)
    for key in ("calibration", "abstention", "loss"):
        assert runs.summary(tmp_path)["test"][key] == runs.summary(run)["test"][key]


@pytest.mark.long
def test_training_on_does_not_scale_twice_nor_keep_the_promise(run, flags, predictions, tmp_path):
    still = "--learning-rate", 1e-12, "--head-learning-rate", 1e-12, "--max-steps", 1
    runs.here(*flags, *still, "--model", run, "--output", tmp_path / "on")
    records, scores = predicted(tmp_path / "on", run.parent / "test.jsonl", tmp_path / "out.jsonl")
    np.testing.assert_allclose(scores, predictions[1], atol=1e-5)
    assert "abstain" not in records[0]


@pytest.mark.long
def test_a_student_learns_the_calibrated_scores_and_has_its_own_scale(run, flags, tmp_path):
    runs.here(*flags, "--teacher", run, "--output", tmp_path / "student")
    _, scores = predicted(run, run.parent / "train.jsonl", tmp_path / "out.jsonl")
    logits = np.load(tmp_path / "student/teacher.npz")["logits"]
    np.testing.assert_allclose(made_up.softmax(logits), scores, atol=1e-3)
    ours, its = (saved.tuned_card(str(path)).tuned for path in (tmp_path / "student", run))
    assert ours.get("calibrated") != its["calibrated"]
    assert "abstention" not in ours


@pytest.mark.long
def test_several_labels_are_calibrated_with_their_thresholds(tmp_path):
    def several(rows):
        return [{"text": row["text"], "labels": [row["label"]]} for row in rows]

    splits = {"train": several(made_up.rows(600, 0)), "test": several(TEST)}
    flags = *made_up.inputs(tmp_path, **splits), *SHORT, "--task", "multilabel", "--loss", "focal"
    flags += "--eval-every", 80
    dev = "--dev", runs.write_rows(tmp_path / "dev.jsonl", several(made_up.rows(600, 1)))
    borrowing = "--dev-fraction", 0, "--thresholds-from", tmp_path / "tuned"
    still = "--learning-rate", 1e-12, "--head-learning-rate", 1e-12, "--max-steps", 1
    ways = {
        "tuned": dev,
        "fixed": (*dev, "--no-tune-thresholds"),
        "final": borrowing,
        "on": (*borrowing, *still, "--model", tmp_path / "tuned"),
    }
    scores, tests = {}, {}
    for name, more in ways.items():
        runs.here(*flags, *more, "--output", tmp_path / name)
        tests[name] = runs.summary(tmp_path / name)["test"]
        _, scores[name] = predicted(tmp_path / name, tmp_path / "test.jsonl", tmp_path / "o.jsonl")
    assert tests["fixed"]["calibration"]["applied"] is None
    assert tests["tuned"]["calibration"]["error"] < tests["fixed"]["calibration"]["error"] / 2
    truth = np.array([[row["label"] == label for label in made_up.LABELS] for row in TEST])
    for name in ("tuned", "final", "on"):
        np.testing.assert_allclose(scores[name], scores["tuned"], atol=1e-4)
        loss = log_loss(truth.ravel(), scores[name].ravel())
        assert tests[name]["loss"] == pytest.approx(loss, abs=1e-5)
