"""AdamW against its formula in NumPy, and whole runs against PyTorch's."""

import numpy as np
import pytest
import torch
import transformers

from tests import runs
from trainer.data.batches import BatchPlan
from trainer.machine.quiet import tf
from trainer.nn.parameters import Parameters
from trainer.nn.weight import Weight, layer_norm, linear
from trainer.training.optimiser import AdamW, CompiledAdamW, learning_rate
from trainer.training.settings import OptimiserSettings

WEIGHTS = [
    Weight("table.weight", (6, 3)),
    *linear("a", 3, 4),
    layer_norm("a.LayerNorm", 4).weight,
]
ROWS = [4, 1]  # the table's only rows with a gradient


@pytest.mark.parametrize("kind", [AdamW, CompiledAdamW])
@pytest.mark.parametrize("correction", [False, True])
def test_updates_follow_the_formula_and_a_bad_gradient_changes_nothing(correction, kind):
    settings = OptimiserSettings(learning_rate=0.1, weight_decay=0.1, bias_correction=correction)
    with tf.Graph().as_default() as graph:
        trained = [Parameters().create([weight], weight.shape) for weight in WEIGHTS]
        shapes = [(len(ROWS), 3), *(weight.shape for weight in WEIGHTS[1:])]
        slopes = [tf.compat.v1.placeholder(tf.float32, shape) for shape in shapes]
        gradients = dict(zip(trained, slopes, strict=True))
        optimiser = kind(settings, gradients, {trained[0]: tf.constant(ROWS)})
    session, random = tf.compat.v1.Session(graph=graph), np.random.default_rng(0)
    session.run([v.initializer for each in optimiser.moments.values() for v in each.values()])
    w = [random.standard_normal(weight.shape) for weight in WEIGHTS]
    for parameter, start in zip(trained, w, strict=True):
        session.run(
            parameter.variable.initializer, {parameter.variable.initializer.inputs[1]: start}
        )

    m, v, t = [0.0] * 4, [0.0] * 4, 0
    for step, size in enumerate([3.0, 0.01, np.nan, 0.5, np.inf, 0.02, 8.0], 1):
        rate = learning_rate(settings, step, 20)
        given = [size * random.standard_normal(slope.shape) for slope in slopes]
        feed = {slope: 8 * value for slope, value in zip(slopes, given, strict=True)}
        feed |= optimiser.feed(rate, t + 1, 8.0)
        norm, _ = session.run([optimiser.norm, optimiser.update], feed)
        if np.isfinite(size):
            t, dense = t + 1, np.zeros(w[0].shape)
            dense[ROWS] = given[0]
            assert norm == pytest.approx(np.sqrt(sum((g**2).sum() for g in given)), rel=1e-5)
            for n, g in enumerate(g / max(norm, 1) for g in [dense, *given[1:]]):
                m[n], v[n] = 0.9 * m[n] + 0.1 * g, 0.999 * v[n] + 0.001 * g**2
                first, second = (1 - 0.9**t, 1 - 0.999**t) if correction else (1, 1)
                way = m[n] / first / (np.sqrt(v[n] / second) + 1e-6)
                w[n] = w[n] - rate * (way + (0.1 * w[n] if n < 2 else 0))
        for parameter, expected in zip(trained, w, strict=True):
            np.testing.assert_allclose(session.run(parameter.variable), expected, atol=2e-5)


def test_the_schedule():
    rates = [
        learning_rate(OptimiserSettings(learning_rate=1, warmup=0.34), n, 6) for n in range(1, 7)
    ]
    assert rates == [0.5, 1, 1, 0.75, 0.5, 0.25]


@pytest.mark.parametrize("task", ["multilabel", "classify"])
def test_a_whole_run_equals_pytorchs_and_its_model_opens_in_transformers(
    tmp_path, small_inputs, task
):
    rows = [row | {"labels": row["labels"][:1]} for row in runs.ROWS[:24] if row["labels"]]
    data = ("--train", runs.write_rows(tmp_path / "train.jsonl", rows), "--dev-fraction", 0)
    flags = (*data, "--task", task, "--dropout", 0, "--batch-size", 10, "--log-every", 1)
    flags += "--head", "cls"
    start, run = tmp_path / "start", tmp_path / "run"
    said = runs.here(*flags, "--model", small_inputs / "bert", "--max-steps", 1, "--output", start)
    assert "has no pooler, so a new one is created" in said
    steep = ("--learning-rate", 0.003, "--weight-decay", 0.5, "--bias-correction", "--warmup", 0)
    runs.here(*flags, *steep, "--model", start, "--max-steps", 7, "--output", run)

    model = transformers.AutoModelForSequenceClassification.from_pretrained(start / "model")
    tokenizer = transformers.AutoTokenizer.from_pretrained(start / "model")
    groups = [
        {"params": [p for p in model.parameters() if p.ndim == ndim], "weight_decay": decay}
        for ndim, decay in ((2, 0.5), (1, 0.0))
    ]
    optimiser, expected = torch.optim.AdamW(groups, eps=1e-6), []
    for step in range(1, 8):
        batch = [rows[n] for n in BatchPlan(len(rows), 10, 42).rows(step)]
        truth = torch.tensor([model.config.label2id[row["labels"][0]] for row in batch])
        if task == "multilabel":
            truth = torch.nn.functional.one_hot(truth, model.num_labels).float()
        inputs = tokenizer([row["text"] for row in batch], padding=True, return_tensors="pt")
        loss = model(**inputs, labels=truth).loss
        loss.backward()
        expected.append((loss.item(), torch.nn.utils.clip_grad_norm_(model.parameters(), 1).item()))
        for group in optimiser.param_groups:
            group["lr"] = 0.003 * (8 - step) / 7
        optimiser.step()
        optimiser.zero_grad()

    ours = [(line["loss"], line["grad_norm"]) for line in runs.steps(run)]
    np.testing.assert_allclose(ours, expected, atol=1e-5)
    trained = runs.weights(run)
    for name, value in model.named_parameters():
        np.testing.assert_allclose(trained[name], value.detach(), atol=2e-5, err_msg=name)
    assert np.abs(trained[runs.WORDS][9] - runs.weights(start)[runs.WORDS][9]).max() > 1e-3, (
        "idle rows decay"
    )
