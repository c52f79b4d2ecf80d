"""Small real runs of `--task tag`, and the commands that use their models."""

import json
import shutil

import numpy as np
import pytest
from seqeval.metrics import f1_score

import trainer
from tests import runs, support
from tests.data.reading import save
from tests.scores.made_up import Page
from tests.tagging import made_up
from trainer.cli import train
from trainer.distributed import rendezvous
from trainer.machine.device import Device
from trainer.machine.quiet import tf
from trainer.tasks.tag import schemes
from trainer.training.graph import TrainingGraph
from trainer.training.preparation import prepare

DEV = made_up.sentences(30, 1)


def predict(model, folder, content, *flags):
    data, out = save(folder / "in", content), folder / "out.jsonl"
    runs.here("predict", "--model", model, "--data", data, "--output", out, "--overwrite", *flags)
    return runs.lines(out)


def test_every_head_learns(taggers):
    scores = {name: runs.summary(run)["dev"] for name, run in taggers.items()}
    assert all(its["f1"] > 0.9 for its in scores.values()), scores
    assert scores["crf"]["per_column"]["shout"]["accuracy"] > 0.95  # Only the feature tells.
    assert list(scores["roles"]["per_label"]) == ["ARG0", "ARG1"]


def test_the_report_and_the_closing_table(taggers):
    page = (taggers["crf"] / "report.html").read_text()
    for part in ("Tag columns on dev", "tags: person", "break BIO", "count the spans"):
        assert part in page
    assert "dev, column" in taggers["crf"].with_suffix(".log").read_text()


def test_evaluate_finds_the_models_columns_and_equals_the_run(taggers, tag_inputs, capsys):
    flags = ("--model", taggers["crf"], "--json", "--crf-device", "cpu")
    runs.here("evaluate", *flags, "--data", tag_inputs / "dev.jsonl")
    assert json.loads(capsys.readouterr().out) == runs.summary(taggers["crf"])["dev"]


@pytest.mark.parametrize("head", ["softmax", "crf"])
def test_the_dev_loss_is_the_training_loss_of_the_dev_rows(
    taggers, tag_flags, tag_inputs, tmp_path, capsys, head
):
    dev, expected = tag_inputs / "dev.jsonl", runs.summary(taggers[head])["dev"]["all_rows"]["loss"]
    flags = "--model", taggers[head], "--train", dev, "--batch-size", len(DEV), "--dropout", 0
    runs.here(*tag_flags[head], *flags, "--max-steps", 1, "--output", tmp_path)
    assert runs.losses(tmp_path) == pytest.approx([expected], rel=1e-3)
    runs.here("evaluate", "--model", taggers[head], "--data", dev, "--json", "--precision", "int8")
    assert json.loads(capsys.readouterr().out)["all_rows"]["loss"] == pytest.approx(
        expected, rel=0.2
    )


def test_the_report_highlights_the_words_of_a_missed_span(taggers, tag_flags, tmp_path):
    row = {
        "tokens": ["the", "<b>", "dog", "saw", "bob"],
        "tags": ["O", "B-place", "I-place", "O", "O"],
    }
    flags = "--model", taggers["softmax"], "--dev", save(tmp_path / "dev", [row])
    flags += "--max-steps", 1, "--learning-rate", 1e-9, "--output", tmp_path / "run"
    runs.here(*tag_flags["softmax"], *flags)
    marks = Page((tmp_path / "run/report.html").read_bytes()).marks()[2:]
    assert marks == [("expected", "<b> dog"), ("predicted", "bob")]


def test_evaluate_asks_for_columns_that_it_cannot_find(taggers, tmp_path):
    data = save(tmp_path / "dev", "ann\tup\tB-person\n")
    said = runs.here("evaluate", "--model", taggers["crf"], "--data", data, status=2)
    assert "trained with 1 --feature-column flag (case)" in said
    said = runs.here("evaluate", "--model", taggers["roles"], "--data", data, status=2)
    assert "names no predicates" in said


def test_predict_gives_each_word_a_tag(taggers, tmp_path):
    long = [word for row in 4 * DEV for word in row["tokens"]]
    rows = [*DEV, {"tokens": long, "id": "long"}, {"tokens": []}, {"tokens": ["", "a-" * 50]}]
    found = predict(taggers["softmax"], tmp_path, rows)
    assert [line["tokens"] for line in found] == [row["tokens"] for row in rows]
    assert all(len(line["tags"]) == len(line["scores"]) == len(line["tokens"]) for line in found)
    tags = [line["tags"] for line in found]
    expected = runs.summary(taggers["softmax"])["dev"]["f1"]
    assert f1_score([row["tags"] for row in DEV], tags[:30]) == pytest.approx(expected)
    assert found[30]["id"] == "long"
    assert f1_score([[tag for row in 4 * DEV for tag in row["tags"]]], tags[30:31]) > 0.9


def test_raw_text_gets_spans_of_its_own_characters(taggers, tmp_path):
    text = "  😀 Ann \u00a0Lee saw a dog in北京"
    (line,) = predict(taggers["softmax"], tmp_path, [{"text": text}])
    assert [text[start:end] for start, end in line["offsets"]] == line["tokens"]
    found = [(span["label"], span["text"], span["start"], span["end"]) for span in line["spans"]]
    assert found[-2:] == [("person", "Ann \u00a0Lee", 4, 12), ("place", "北京", 25, 27)]
    assert trainer.load(taggers["softmax"], device="cpu").predict([text]) == [line]


def test_a_crf_obeys_the_scheme_across_windows(taggers, tmp_path):
    words = ["lee", "京", "the"] * 20  # In training, the first two only ever continue a span.
    (line,) = predict(taggers["crf"], tmp_path, [{"tokens": words, "case": ["new"] * 60}])
    assert list(line["tags"]) == ["tags", "kinds", "shout"]
    assert not schemes.broken(line["tags"]["tags"], "BIO")
    assert {span["column"] for span in line["spans"]} <= {"tags"}


def test_roles_from_python(taggers):
    model, words = trainer.load(taggers["roles"], device="cpu"), ["ann", "saw", "bob", "met", "cy"]
    found = model.predict([{"tokens": words, "predicate": at} for at in (1, 3)])
    assert [[span["text"] for span in its["spans"]] for its in found] == [words[:3:2], words[2::2]]
    assert model.labels == ("ARG0", "ARG1")
    assert model.predict([]) == []
    assert model.embed(["ann saw bob"]).shape == (1, 16)
    with pytest.raises(trainer.TrainerError, match="names no predicates"):
        model.predict([words])
    with pytest.raises(trainer.TrainerError, match=r"texts\[0\]: its predicate is 5"):
        model.predict([{"tokens": words, "predicate": 5}])


def test_it_resumes_to_the_same_bits(taggers, tag_flags, tmp_path):
    run = shutil.copytree(taggers["crf"], tmp_path / "run")
    (run / "summary.json").unlink()
    shutil.rmtree(max((run / "checkpoints").iterdir()))
    said = runs.here(*tag_flags["crf"], "--output", run, "--crf-device", "cpu")
    assert "Resuming from the checkpoint of step 30" in said
    for key in ("weights_sha256", "dev"):
        assert runs.summary(run)[key] == runs.summary(taggers["crf"])[key]


def test_two_ranks_in_small_pieces_have_the_same_losses(tag_flags, tmp_path):
    flags = (*tag_flags["roles"], "--max-steps", 6, "--learning-rate", 1e-3)
    runs.here(*flags, "--output", tmp_path / "one")
    support.trainer(*flags, "--token-cap", 40, "--output", tmp_path / "two", ranks=2)
    one, two = tmp_path / "one", tmp_path / "two"
    np.testing.assert_allclose(runs.losses(two), runs.losses(one), rtol=1e-4)
    assert runs.summary(two)["dev"]["per_label"] == runs.summary(one)["dev"]["per_label"]
    assert runs.summary(two)["dev"]["loss"] == pytest.approx(runs.summary(one)["dev"]["loss"], 1e-4)
    assert len(set(runs.summary(two)["weights_sha256"])) == 1


def test_a_head_is_kept_for_its_tags_in_any_order(taggers, tag_flags, tmp_path):
    flags = (*tag_flags["softmax"], "--model", taggers["softmax"], "--max-steps", 1)
    assert "starts anew" not in runs.here(*flags, "--output", tmp_path / "same")
    assert runs.losses(tmp_path / "same")[0] < 0.5
    tags = save(tmp_path / "tags", "O\nB-person\nI-person\nB-place\nI-place\n")  # Another order.
    assert "is kept" in runs.here(*flags, "--labels", tags, "--output", tmp_path / "other")
    assert runs.losses(tmp_path / "other") == pytest.approx(runs.losses(tmp_path / "same"), 1e-4)


@pytest.mark.parametrize("device", ["auto", "cpu"])
def test_crf_device_places_the_crf_alone(tag_flags, device):
    settings = train.resolve([*map(str, tag_flags["crf"]), "--crf-device", device])
    graph = TrainingGraph(prepare(settings, rendezvous.join(), Device("gpu", "made up", 1)))
    step = tf.compat.v1.graph_util.extract_sub_graph(
        graph.graph.as_graph_def(), [graph.optimiser.update.name]
    )
    on_cpu = {node.name for node in step.node if "CPU" in node.device}
    scans = {node.name for node in step.node if node.op == "NextIteration"}
    assert scans
    assert scans <= on_cpu if device == "cpu" else not on_cpu
    assert not [name for name in on_cpu if "crf" not in name]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--task", "tag", "--lstm-depth", 4), "--lstm-depth is for --head bilstm-crf"),
        (("--task", "tag", "--head", "cls"), "Choose from: crf, softmax, bilstm-crf"),
        (("--task", "classify", "--crf-device", "cpu"), "--crf-device is for --task tag"),
    ],
)
def test_flags_that_do_not_go_together(flags, message):
    assert message in runs.here("--train", "rows", *flags, status=2)
