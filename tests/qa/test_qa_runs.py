"""Small real runs of `--task qa`, the commands that use their models, and transformers' results."""

import json
import shutil

import numpy as np
import pytest
import tokenizers
import torch

import trainer
from benchmarks.qa_peer import Peer, official_scores
from tests import runs, support
from tests.data.reading import save
from tests.models import tiny
from tests.qa import made_up
from tests.scores.made_up import Page
from tests.serving.models import export
from trainer.cli import train
from trainer.distributed import rendezvous
from trainer.distributed.session import Session
from trainer.inference.onnx import runtime
from trainer.machine.device import Device
from trainer.models import weights
from trainer.training.graph import TrainingGraph
from trainer.training.preparation import prepare
from trainer.training.variables import Variables

TRAIN, DEV = made_up.rows(33, 0), made_up.rows(16, 1)
LENGTH, OVERLAP = 20, 6  # Most contexts need two or three windows.


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("qa")
    made_up.write_model(folder / "bert")
    save(folder / "train.json", json.dumps(made_up.squad(TRAIN[:-1])))
    save(folder / "dev.jsonl", DEV)
    return folder


@pytest.fixture(scope="module")
def flags(folder):
    """65 questions: with a batch of 16, the last leaves one of two ranks with none."""
    return (
        *("--task", "qa", "--model", folder / "bert", "--max-length", LENGTH),
        *("--train", folder / "train.json", "--dev", folder / "dev.jsonl"),
        *("--batch-size", 16, "--learning-rate", 0.02, "--bias-correction", "--log-every", 1),
        *("--max-steps", 60, "--eval-every", 30, "--checkpoint-every", 50),
    )


@pytest.fixture(scope="module")
def run(folder, flags):
    runs.here(*flags, "--output", folder / "run")
    return folder / "run"


@pytest.fixture(scope="module")
def model(run):
    return trainer.load(run, device="cpu")


def predict(model, folder, rows, *flags):
    data, out = save(folder / "in", rows), folder / "out.jsonl"
    runs.here("predict", "--model", model, "--data", data, "--output", out, "--overwrite", *flags)
    return runs.lines(out)


def answers(records):
    return [record["answer"] for record in records]


def test_it_learns_and_reports(run):
    dev = runs.summary(run)["dev"]
    assert min(dev["has_answer_f1"], dev["no_answer_f1"], dev["cross_tuned"]["f1"]) > 0.8
    assert dev["chose"] == {"step": 32, "threshold": 32}
    assert dev["interval"]["documents"] == 16
    assert (dev["baseline"]["predicts"], dev["baseline"]["f1"]) == ("no answer", 0.25)
    assert "rows whose context is in train" in (run / "report.html").read_text()


def test_evaluate_equals_the_run(run, folder, capsys):
    runs.here("evaluate", "--model", run, "--data", folder / "dev.jsonl", "--json")
    assert json.loads(capsys.readouterr().out) == runs.summary(run)["dev"]


def test_the_dev_loss_is_the_training_loss_of_the_dev_rows(run, flags, folder, tmp_path):
    given = "--model", run, "--train", folder / "dev.jsonl", "--batch-size", 32, "--dropout", 0
    runs.here(*flags, *given, "--max-steps", 1, "--output", tmp_path)
    assert runs.losses(tmp_path) == pytest.approx([runs.summary(run)["dev"]["loss"]], rel=1e-3)


def test_predict_cuts_answers_from_the_users_own_text(run, model, tmp_path):
    text = " \n the e\u0301 😀 " + "dog saw a tree " * 20 + "Zoe\u0301 ran home"
    rows = [{"id": 7, "question": "who came?", "context": text}, {"question": "", "context": None}]
    found, empty = predict(run, tmp_path, rows)
    start = text.index("Zoe")
    assert found.pop("id") == 7
    assert found == {
        "answer": "Zoe\u0301",
        "start": start,
        "end": start + 4,
        "score": found["score"],
    }
    assert 0.1 < found["score"] <= 1
    assert empty == {"answer": "", "start": None, "end": None, "score": 1.0}
    for given in (model.predict(["who came?"], [text]), model.predict(rows[:1])):
        assert given == [pytest.approx(found, abs=1e-5)]
    with pytest.raises(trainer.TrainerError, match=r"texts\[0\] needs a question and a context"):
        model.predict(["who came?"])


def test_flags_overrule_what_the_model_holds(run, tmp_path):
    found = predict(run, tmp_path, DEV, "--null-threshold", 1000, "--max-answer-length", 1)
    assert {len(answer.split()) for answer in answers(found)} == {1}


def test_int8_gives_the_same_answers(run, model, tmp_path):
    found = answers(predict(run, tmp_path, DEV, "--precision", "int8"))
    assert np.mean(np.array(found) == answers(model.predict(DEV))) > 0.9


def test_it_resumes_to_the_same_bits(run, flags, tmp_path):
    again = shutil.copytree(run, tmp_path / "run")
    runs.rewind(again, 50)
    assert "Resuming from the checkpoint of step 50" in runs.here(*flags, "--output", again)
    assert runs.files(again / "model") == runs.files(run / "model")
    assert runs.summary(again)["dev"] == runs.summary(run)["dev"]


def test_two_ranks_in_micro_batches_have_the_same_losses(flags, tmp_path):
    flags = (*flags, "--max-steps", 6, "--learning-rate", 1e-3)
    one, two = tmp_path / "one", tmp_path / "two"
    runs.here(*flags, "--output", one)
    support.trainer(*flags, "--token-cap", 100, "--output", two, ranks=2)
    np.testing.assert_allclose(runs.losses(two), runs.losses(one), rtol=1e-4)
    assert runs.summary(two)["dev"]["f1"] == pytest.approx(runs.summary(one)["dev"]["f1"])
    assert len(set(runs.summary(two)["weights_sha256"])) == 1
    assert "no answer (" in (one / "report.html").read_text()  # among the worst mistakes
    assert runs.summary(two)["dev"]["loss"] == pytest.approx(runs.summary(one)["dev"]["loss"], 1e-4)
    report = Page((one / "report.html").read_bytes())
    missed = {text for kind, text in report.marks()[2:] if kind == "expected"}
    assert missed
    assert missed <= {*made_up.NAMES, "bob", "lee", " lee", "bob "}


def test_transformers_and_the_trainer_read_the_export(run, model, tmp_path):
    export(run, "huggingface", tmp_path)
    threshold = json.loads((tmp_path / "export.json").read_text())["null_threshold"]
    peer, ours = Peer(str(tmp_path), LENGTH, OVERLAP), model.predict(DEV)
    assert [peer.answer(row, 30, threshold) for row in DEV] == answers(ours)
    assert trainer.load(tmp_path, device="cpu").predict(DEV) == ours


def test_a_graph_gives_the_logits_of_each_window(run, model, tmp_path):
    """As docs/qa.md says to use it. Every export is also checked as it is written."""
    export(run, "pb", tmp_path / "pb")
    export(run, "onnx", tmp_path / "onnx")
    row = max((row for row in DEV if row["answers"]), key=lambda row: len(row["context"]))
    tokenizer = tokenizers.Tokenizer.from_file(str(tmp_path / "onnx" / "tokenizer.json"))
    tokenizer.enable_truncation(LENGTH, stride=OVERLAP, strategy="only_second")
    first = tokenizer.encode(row["question"], row["context"])
    windows = [first, *first.overflowing]
    fields = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
    inputs = {name: np.int32([getattr(w, key) for w in windows]) for name, key in fields.items()}
    session = runtime.session(tmp_path / "onnx" / "model.onnx", 1)
    starts, ends = session.run(["start_logits", "end_logits"], inputs)
    assert len(windows) > 1
    assert (starts[inputs["attention_mask"] == 0] < -1000).all()
    at = (starts[:, 1:].max(axis=1) + ends[:, 1:].max(axis=1)).argmax()
    offsets = windows[at].offsets[1:]
    (ours,) = model.predict([row])
    assert ours["start"] == offsets[starts[at, 1:].argmax()][0]
    assert ours["end"] == offsets[ends[at, 1:].argmax()][1]


@pytest.mark.parametrize("model_type", ["bert", "distilbert", "modernbert"])
def test_a_published_model_answers_as_under_transformers(model_type, tmp_path, capsys):
    folder = tmp_path / "model"
    tiny.write(folder, model_type, "question_answering", made_up.WORDS)
    config = json.loads((folder / "tokenizer_config.json").read_text())
    config["model_max_length"] = LENGTH
    if model_type != "bert":
        config["model_input_names"] = ["input_ids", "attention_mask"]
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    peer = Peer(str(folder), LENGTH, OVERLAP)
    margins = [peer.best(row, 30)[1] for row in DEV]
    theirs = [peer.answer(row, 30, 0.0) for row in DEV]
    assert answers(trainer.load(folder, device="cpu").predict(DEV)) == theirs
    if model_type == "bert":
        data, cut = save(tmp_path / "dev", DEV), (min(margins) + max(margins)) / 2
        said = runs.here(
            "evaluate", "--model", folder, "--data", data, "--json", "--null-threshold", cut
        )
        assert "is read as --task qa, 20 tokens" in said
        assert "labels" not in said
        theirs = [peer.answer(row, 30, cut) for row in DEV]
        found = json.loads(capsys.readouterr().out)
        expected = np.mean(list(map(official_scores, theirs, DEV)), axis=0)
        assert [found["f1"], found["exact_match"]] == pytest.approx(expected)


def test_the_loss_and_its_gradients_are_those_of_transformers(folder, tmp_path):
    tiny.write(tmp_path, "bert", "question_answering", made_up.WORDS)
    peer, rows = Peer(str(tmp_path), LENGTH, OVERLAP), np.arange(8)
    # One at a time, since transformers counts padding among the places where an answer may be.
    losses = [peer.loss([window]) for row in rows for window in peer.windows(TRAIN[row])]
    expected = torch.stack(losses).mean()
    expected.backward()

    given = ["--task", "qa", "--model", tmp_path, "--train", folder / "train.json", "--dropout", 0]
    given += ["--dev-fraction", 0, "--max-length", LENGTH]
    device, ranks = Device("cpu", "made up", 1), rendezvous.join()
    job = prepare(train.resolve(list(map(str, given))), ranks, device)
    graph, examples = TrainingGraph(job), job.examples(rows, 0)
    session = Session(graph.graph, device, ranks)
    variables = Variables(job, graph, session)
    variables.load(variables.start(weights.load(job.pretrained.location, job.config)))
    words = np.arange(len(job.words.ids))
    feed = graph.feed(examples.micro_batch(rows), words, 1)
    feed[graph.loss_weight] = 1 / examples.count
    loss, found = session.run("a test", [graph.loss, list(graph.gradients.values())], feed)

    assert len(losses) > len(rows)
    assert loss / examples.count == pytest.approx(expected.item(), rel=1e-5)
    pairs = zip(graph.gradients, found, strict=True)
    ours = {name: part for each, value in pairs for name, part in each.split(value).items()}
    for name, parameter in peer.model.named_parameters():
        theirs = parameter.grad.numpy()[job.words.ids if name == runs.WORDS else ...]
        np.testing.assert_allclose(ours[name], theirs, atol=1e-5, rtol=1e-4, err_msg=name)


def test_the_default_length_is_384_or_all_that_the_model_takes(folder, tmp_path):
    tiny.write(tmp_path, "bert", rows=made_up.WORDS)
    for source, expected in ((tmp_path, (384, 128)), (folder / "bert", (128, 42))):
        given = ["--task", "qa", "--model", str(source), "--train", str(folder / "train.json")]
        job = prepare(train.resolve(given), rendezvous.join(), Device("cpu", "made up", 1))
        assert (job.settings.data.max_length, job.task.card.window_overlap) == expected
