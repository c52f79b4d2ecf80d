"""Losses, thresholds, oversampling and rules."""

import json
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from sklearn.metrics import f1_score

import trainer
from tests import runs, support
from trainer.data.batches import BatchPlan
from trainer.errors import UsageError
from trainer.machine.quiet import tf
from trainer.tasks.labelled import oversampled
from trainer.tasks.multilabel import rules, thresholds
from trainer.tasks.multilabel.task import sigmoid_loss
from trainer.training import identity

LABELS = ("a", "b", "law: art. 5")


def test_focal_loss_follows_its_formula_and_is_finite_at_any_logit():
    values = np.float32([-1e30, -200, -9, -1, 0, 2, 9, 200, 1e30])
    for gamma in (0, 0.5, 2):
        with tf.Graph().as_default(), tf.compat.v1.Session() as session:
            x = tf.constant(values)
            loss = sigmoid_loss(x, gamma)
            ours, slopes = session.run([loss, tf.gradients(loss, x)[0]])
        wrong = torch.tensor(values[2:-2], dtype=torch.float64, requires_grad=True)
        right = 1 - wrong.sigmoid()
        expected = -((1 - right) ** gamma) * right.log()
        expected.sum().backward()
        np.testing.assert_allclose(ours[2:-2], expected.detach(), rtol=1e-3)
        np.testing.assert_allclose(slopes[2:-2], wrong.grad, rtol=1e-3)
        np.testing.assert_allclose([ours[[0, 1, -2]], slopes[[0, 1, -1]]], [[0, 0, 200], [0, 0, 1]])


def _noisy(seed, rows, offsets=(0, -2, -3, -3, -4)):
    """Probabilities, the truth, and the score of any thresholds on them."""
    random = np.random.default_rng(seed)
    truth = random.random((rows, 5)) < [0.4, 0.15, 0.08, 0.01, 0.012]
    logits = 2.5 * truth + random.standard_normal(truth.shape) + offsets
    probabilities = (1 / (1 + np.exp(-logits))).astype(np.float32)

    def score(chosen):
        decided = probabilities > np.float32(chosen)
        return sum(f1_score(truth, decided, average=way) for way in ("micro", "macro")) / 2

    return probabilities, truth, score


def test_blurring_gains_on_new_rows(monkeypatch):
    on_new_rows = _noisy(100, 10_000)[2]

    def mean_score():
        return np.mean([on_new_rows(thresholds.tune([_noisy(n, 400)[:2]])) for n in range(20)])

    blurred = mean_score()
    monkeypatch.setattr(thresholds, "_BLUR", 0)
    assert blurred > mean_score()


def test_tuning_never_scores_below_one_half_where_it_tunes():
    for seed in range(20):
        probabilities, truth, score = _noisy(seed, 150, offsets=-2)
        assert score(thresholds.tune([(probabilities, truth)])) >= score(0.5)


def test_unblurred_no_single_threshold_can_be_bettered_and_rare_labels_share_one(monkeypatch):
    monkeypatch.setattr(thresholds, "_BLUR", 0)
    probabilities, truth, score = _noisy(0, 400)
    tuned = thresholds.tune([(probabilities, truth)])
    assert tuned[3] == tuned[4]
    assert len(set(tuned)) >= 3
    assert score(tuned) > score(0.5) + 0.05
    for label in range(3):
        others = ([*tuned[:label], t, *tuned[label + 1 :]] for t in thresholds._GRID[::4])
        assert max(map(score, others)) <= score(tuned) + 1e-9
    assert thresholds.tune([(probabilities, np.zeros_like(truth))]) == [0.5] * 5


def test_oversampling_is_capped_and_every_repeat_is_in_the_epoch():
    truth = np.zeros((105, 3), bool)
    truth[:100, 0] = truth[75:100, 1] = truth[99, 2] = True

    class Split(SimpleNamespace):
        def __len__(self):
            return len(truth)

    repeats = oversampled(Split(label_counts=truth.sum(0), positives=lambda _: truth.nonzero()), 4)
    assert repeats.tolist() == [1] * 75 + [2] * 24 + [4] + [1] * 5
    plan = BatchPlan(105, 32, 0, repeats)
    epoch = np.concatenate([plan.rows(step + 1) for step in range(plan.steps_per_epoch)])
    assert np.bincount(epoch).tolist() == repeats.tolist()


def test_a_negation_cancels_only_its_own_rule():
    text = (
        "# comment\r\na：婚后生育\r\n  unless: 未生育|没有\r\n\r\nlaw: art. 5: (?i)section: 5\r\n"
    )
    texts = ["婚后生育一女", "婚后生育，没有 Section: 5", ""]
    parsed = rules.parse(text, LABELS, "rules.txt")
    found = rules.applied(parsed, rules.firings(parsed, texts), np.zeros((3, 3)))
    assert found.tolist() == [[1, 0, 0], [0, 0, 1], [0, 0, 0]]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("a: (open", "not a valid regular expression"),
        ("bb: x", "'bb' is not one of the labels"),
        ("just words", "write `LABEL: PATTERN`"),
        ("a:", "write `LABEL: PATTERN`"),
        ("unless: x", "there is none"),
    ],
)
def test_a_bad_rule_is_named_with_its_line(line, message):
    with pytest.raises(UsageError, match=r"rules\.txt, line 2: ") as error:
        rules.parse(f"\n{line}", LABELS, "rules.txt")
    assert message in str(error.value)


@pytest.mark.parametrize(
    "texts", [["a" * 200 + "!"], ["a" * 24 + "!"] * 10**6], ids=["once", "often"]
)
def test_a_slow_pattern_is_stopped(monkeypatch, texts):
    monkeypatch.setattr(rules, "SECONDS", 0.2)
    with pytest.raises(UsageError, match="line 1: this pattern is too slow"):
        rules.firings(rules.parse("a: (a|aa)+$", LABELS, "rules.txt"), texts)


def test_the_first_loss_has_the_prior_and_the_weights(small_flags, tmp_path):
    """A new head's logits are nearly its bias, so the loss is known from the label counts."""
    recipe = ("--positive-weight", 1.5, "--loss", "focal", "--head", "mean")
    rates = ("--learning-rate", 1e-12, "--head-learning-rate", 0.01)
    runs.here(
        *small_flags, *recipe, *rates, "--batch-size", 67, "--max-steps", 1, "--output", tmp_path
    )
    counts = np.array(
        [e["train_support"] for e in runs.summary(tmp_path)["dev"]["per_label"].values()]
    )
    p = counts / 67
    positive = 0.25 * np.minimum((1 - p) / p, 1.5) * (1 - p) ** 2 * -np.log(p)
    expected = np.mean(p * positive + (1 - p) * 0.75 * p**2 * -np.log(1 - p))
    assert runs.losses(tmp_path)[0] == pytest.approx(expected, rel=0.05)
    moved = runs.weights(tmp_path)["mean_classifier.bias"] - np.log(
        (counts + 0.5) / (67.5 - counts)
    )
    np.testing.assert_allclose(np.abs(moved), 0.01, rtol=0.05)  # Adam's first step is its rate.


@pytest.fixture(scope="module")
def flags(small_flags, tmp_path_factory):
    path = tmp_path_factory.mktemp("rules") / "rules.txt"
    path.write_text("account: (?i)password|account\n  unless: accountant\n", encoding="utf-16")
    recipe = ("--head", "rcnn-att", "--loss", "focal", "--oversample", 3, "--rules", path)
    return (*small_flags, *recipe, "--max-steps", 9)


@pytest.fixture(scope="module")
def run(flags, tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    assert "effect on score" in runs.here(*flags, "--output", folder)
    return folder


def test_every_way_to_predict_agrees_with_the_summary(run, small_inputs, tmp_path, capsys):
    dev, data = runs.summary(run)["dev"], small_inputs / "dev.jsonl"
    assert "thresholds" in dev["chose"]
    assert {entry["threshold"] for entry in dev["per_label"].values()} != {0.5}
    assert dev["rules"][0]["precision"] == 1
    assert dev["rules"][0]["fired"] > 0
    assert "Rules on dev" in (run / "report.html").read_text()

    runs.here("evaluate", "--model", run, "--data", data, "--json")
    assert json.loads(capsys.readouterr().out)["per_label"] == dev["per_label"]
    runs.here("predict", "--model", run, "--data", data, "--output", tmp_path / "out")
    lines = runs.lines(tmp_path / "out")
    for label, entry in dev["self_tuned"]["per_label"].items():
        assert sum(label in line["labels"] for line in lines) == entry["predicted"]
    assert sum(line["scores"]["account"] == 1 for line in lines) == dev["rules"][0]["fired"]
    in_python = trainer.load(run).predict([row["text"] for row in runs.lines(data)])
    assert [line["labels"] for line in in_python] == [line["labels"] for line in lines]


def test_cross_tuned_scores_take_each_half_s_thresholds_from_the_other(run, small_inputs):
    dev, rows = runs.summary(run)["dev"], runs.lines(small_inputs / "dev.jsonl")
    labels, lines = list(dev["per_label"]), trainer.load(run).predict([r["text"] for r in rows])
    truth = np.array([[label in row["labels"] for label in labels] for row in rows])
    found = np.float32([[line["scores"][label] for label in labels] for line in lines])
    decided = np.zeros_like(truth)
    for mine, other in ((np.s_[::2], np.s_[1::2]), (np.s_[1::2], np.s_[::2])):
        decided[mine] = found[mine] > np.float32(thresholds.tune([(found[other], truth[other])]))
    for way in ("micro", "macro"):
        expected = f1_score(truth, decided, average=way)
        assert dev[f"{way}_f1"] == dev["cross_tuned"][f"{way}_f1"] == pytest.approx(expected)
    assert "dev scores are cross-tuned" in (run / "report.html").read_text()


def test_reports_call_labels_by_their_names(small_flags, small_inputs, run, tmp_path):
    labels, names = list(runs.summary(run)["dev"]["per_label"]), tmp_path / "names.txt"
    (tmp_path / "labels.txt").write_text("\n".join(labels))
    flags = (*small_flags, "--max-steps", 1, "--label-names", names, "--output", tmp_path / "run")
    names.write_text("名称\n")
    assert "Add --labels FILE" in runs.here(*flags, status=2)
    flags += ("--labels", tmp_path / "labels.txt")
    assert f"has 1 name for {len(labels)} labels" in runs.here(*flags, status=2)

    names.write_text("".join(f"名称{number}\n" for number in range(len(labels))))
    assert f"{labels[1]} 名称1" in runs.here(*flags)
    assert f"{labels[1]} 名称1" in (tmp_path / "run/report.html").read_text()
    scored = runs.summary(tmp_path / "run")["dev"]["per_label"]
    assert [entry["name"] for entry in scored.values()] == names.read_text().split()


def test_its_export_has_the_thresholds_and_says_that_rules_are_apart(run, tmp_path):
    flags = ("export", "--model", run, "--format", "pb", "--output", tmp_path)
    assert "has rules" in runs.here(*flags, status=2)
    assert "has rules" in runs.here(*flags, "--lossy")
    about = json.loads((tmp_path / "export.json").read_text())
    tuned = [entry["threshold"] for entry in runs.summary(run)["dev"]["per_label"].values()]
    assert about["thresholds"] == pytest.approx(tuned)
    assert "accountant" in about["rules"]


def test_rules_are_matched_once_for_each_split(flags, tmp_path, monkeypatch):
    matched, fires = [], rules.Rule.fires
    monkeypatch.setattr(
        rules.Rule, "fires", lambda rule, text: matched.append(text) or fires(rule, text)
    )
    runs.here(*flags, "--head", "mean", "--max-steps", 2, "--eval-every", 1, "--output", tmp_path)
    assert len(matched) == runs.summary(tmp_path)["dev"]["examples"]


def test_two_ranks_give_the_same(flags, run, tmp_path):
    support.trainer(*flags, "--output", tmp_path, "--token-cap", 150, ranks=2)
    np.testing.assert_allclose(runs.losses(tmp_path), runs.losses(run), atol=1e-5)


def test_thresholds_carry_to_a_run_on_all_the_data(run, small_inputs, tmp_path, capsys):
    flags = ("--model", small_inputs / "bert", "--train", small_inputs / "train.jsonl")
    flags += ("--dev-fraction", 0, "--max-steps", 1, "--thresholds-from", run)
    runs.here(*flags, "--output", tmp_path)
    runs.here("evaluate", "--model", tmp_path, "--data", small_inputs / "dev.jsonl", "--json")
    ours, theirs = json.loads(capsys.readouterr().out), runs.summary(run)["dev"]
    assert ours["chose"] == {"thresholds": 33}
    for label, entry in ours["per_label"].items():
        assert entry["threshold"] == theirs["per_label"][label]["threshold"]


def test_an_option_of_another_task_is_refused(small_flags):
    said = runs.here(*small_flags, "--task", "classify", "--loss", "focal", status=2)
    assert "--loss is for --task multilabel, not classify" in said


@pytest.mark.parametrize(("task", "differs"), [("multilabel", True), ("classify", False)])
def test_only_the_options_of_its_own_task_tell_a_run_from_another(task, differs):
    one, other = (
        {"settings": {"task": task, "prior_bias": prior}, "fingerprints": {}}
        for prior in (False, True)
    )
    assert bool(identity.differences(one, other)) == differs
    assert (identity.key(one) != identity.key(other)) == differs
