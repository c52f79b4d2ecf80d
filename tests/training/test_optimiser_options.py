"""LAMB, layer-wise decay, averaged weights and the schedules, against PyTorch and the papers."""

import shutil

import numpy as np
import pytest
import safetensors.numpy
import torch
import transformers

from tests import runs
from trainer.data.batches import BatchPlan
from trainer.machine.quiet import tf
from trainer.nn.parameters import Parameters
from trainer.nn.weight import Weight, bias
from trainer.training.optimiser import AdamW, CompiledAdamW, learning_rate
from trainer.training.settings import OptimiserSettings

ROWS = [row | {"labels": row["labels"][:1]} for row in runs.ROWS[:40] if row["labels"]]
TRAIN, STEPS, RATE, DECAY, LAYER_DECAY, EMA = ROWS[:24], 8, 0.01, 0.5, 0.6, 0.7


class Lamb:
    """Algorithm 2 of You et al. (2020), for one array. It adapts only matrices."""

    def __init__(self, decay):
        self.decay, self.m, self.v, self.t = decay, 0.0, 0.0, 0

    def stepped(self, x, g, rate):
        self.m, self.v = 0.9 * self.m + 0.1 * g, 0.999 * self.v + 0.001 * g**2
        self.t += 1
        r = self.m / (1 - 0.9**self.t) / (np.sqrt(self.v / (1 - 0.999**self.t)) + 1e-6)
        if x.ndim == 1:
            return x - rate * r
        r = r + self.decay * x
        return x - rate * (np.linalg.norm(x) / np.linalg.norm(r) if x.any() and r.any() else 1) * r


@pytest.mark.parametrize("schedule", ["linear", "cosine", "constant_with_warmup"])
@pytest.mark.parametrize("warmup", [0, 10])
def test_schedules_are_transformers_without_a_first_step_of_zero(schedule, warmup):
    optimiser = torch.optim.SGD([torch.zeros(1)], lr=1)
    (theirs,) = transformers.get_scheduler(schedule, optimiser, warmup, 40).lr_lambdas
    ours = OptimiserSettings(learning_rate=1, warmup=warmup / 40, schedule=schedule.split("_")[0])
    expected = [theirs(n) for n in (*range(1, warmup + 1), *range(warmup, 40))]
    assert [learning_rate(ours, step, 40) for step in range(1, 41)] == pytest.approx(expected)


def test_lamb_reads_no_moment_that_its_update_may_already_have_changed():
    with tf.Graph().as_default() as graph:
        stacked = Parameters().create([Weight(name, (2, 3)) for name in "qkv"], [6, 3])
        settings = OptimiserSettings(learning_rate=1.0, optimizer="lamb")
        optimiser = AdamW(settings, {stacked: tf.ones([6, 3])})

    def before(op):
        needed = tf.compat.v1.graph_util.extract_sub_graph(graph.as_graph_def(), [op.name])
        return {node.name for node in needed.node}

    for moments in optimiser.moments.values():
        users = [
            op for op in moments[stacked].handle.consumers() if op.name in before(optimiser.update)
        ]
        (write,) = (op for op in users if op.type == "AssignVariableOp")
        assert {op.name for op in users} <= before(write)


@pytest.mark.parametrize("kind", [AdamW, CompiledAdamW])
@pytest.mark.parametrize("decay", [0.0, 0.1])
def test_lamb_with_a_matrix_of_zeros_a_gradient_of_zeros_and_a_skipped_step(kind, decay):
    stack = [Weight(name, (2, 3)) for name in ("zeros", "unused", "large")]
    settings = OptimiserSettings(
        learning_rate=1.0, optimizer="lamb", weight_decay=decay, bias_correction=True, clip_norm=0
    )
    with tf.Graph().as_default() as graph:
        made = Parameters()
        trained = [made.create(stack, [6, 3]), made.create([bias("bias", 4)], [4])]
        slopes = {p: tf.compat.v1.placeholder(tf.float32, p.value.shape) for p in trained}
        optimiser = kind(settings, slopes)
    session, random = tf.compat.v1.Session(graph=graph), np.random.default_rng(0)
    session.run([v.initializer for each in optimiser.moments.values() for v in each.values()])

    def drawn(*sizes):
        pairs = zip(made.weights(), sizes, strict=True)
        return {weight.name: size * random.standard_normal(weight.shape) for weight, size in pairs}

    x, updates = drawn(0, 1, 5, 1), 0
    session.run(
        [p.variable.initializer for p in trained],
        {p.variable.initializer.inputs[1]: p.join(x) for p in trained},
    )
    lambs = {name: Lamb(decay) for name in x}
    for size in (1.0, np.nan, 0.1, 3.0):
        g = drawn(size, 0, size, size)
        feed = {slope: 8 * p.join(g) for p, slope in slopes.items()}
        session.run(optimiser.update, feed | optimiser.feed(0.1, updates + 1, 8.0))
        if np.isfinite(size):
            x, updates = {k: lambs[k].stepped(x[k], g[k], 0.1) for k in x}, updates + 1
        for p in trained:
            np.testing.assert_allclose(session.run(p.variable), p.join(x), atol=2e-5)


@pytest.fixture(scope="module")
def flags(tmp_path_factory, small_inputs):
    """These start from a model with a head, which transformers can load too."""
    folder = tmp_path_factory.mktemp("options")
    data = "--train", runs.write_rows(folder / "train.jsonl", TRAIN), "--dev-fraction", 0
    data += "--task", "classify", "--head", "cls", "--batch-size", 10, "--log-every", 1
    runs.here(*data, "--model", small_inputs / "bert", "--max-steps", 1, "--output", folder / "run")
    return (
        *("--model", folder / "run" / "model", *data, "--max-steps", STEPS, "--warmup", 0),
        *("--learning-rate", RATE, "--weight-decay", DECAY, "--bias-correction"),
        *("--layer-decay", LAYER_DECAY, "--ema-decay", EMA, "--schedule", "cosine"),
    )


def in_pytorch(folder, optimizer):
    """Each step's loss, and the average of the weights. The word table is whole."""
    model = transformers.AutoModelForSequenceClassification.from_pretrained(folder)
    tokenizer, named = transformers.AutoTokenizer.from_pretrained(folder), model.named_parameters
    below_head = {"embeddings": 3, "layer.0": 2, "layer.1": 1}
    groups = [
        {
            "params": [p],
            "lr": RATE * LAYER_DECAY ** sum(n for part, n in below_head.items() if part in name),
            "weight_decay": DECAY * (p.ndim == 2),
        }
        for name, p in named()
    ]
    adamw, lambs = torch.optim.AdamW(groups, eps=1e-6), [Lamb(DECAY) for _ in groups]
    schedule = transformers.get_cosine_schedule_with_warmup(adamw, 0, STEPS)
    losses, history = [], []
    for step in range(1, STEPS + 1):
        batch = [TRAIN[n] for n in BatchPlan(len(TRAIN), 10, 42).rows(step)]
        truth = torch.tensor([model.config.label2id[row["labels"][0]] for row in batch])
        inputs = tokenizer([row["text"] for row in batch], padding=True, return_tensors="pt")
        loss = model(**inputs, labels=truth).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        for group, lamb in zip(adamw.param_groups, lambs, strict=True):
            if optimizer == "lamb":
                (p,) = group["params"]
                p.data[:] = torch.tensor(lamb.stepped(p.data.numpy(), p.grad.numpy(), group["lr"]))
                p.grad = None  # so AdamW leaves it alone
        adamw.step()
        adamw.zero_grad()
        schedule.step()
        losses.append(loss.item())
        history.append({name: p.data.numpy().copy() for name, p in named()})
    shares = EMA ** np.arange(STEPS)[::-1]
    return losses, {k: np.average([w[k] for w in history], 0, shares) for k in history[0]}


@pytest.mark.parametrize(
    ("optimizer", "step"), [("adamw", "--no-xla"), ("lamb", "--no-xla"), ("lamb", "--xla")]
)
def test_a_whole_run_equals_pytorchs(flags, tmp_path, optimizer, step):
    said = runs.here(*flags, "--optimizer", optimizer, step, "--dropout", 0, "--output", tmp_path)
    assert "cosine schedule; evaluates and saves the average of about the last 3 steps" in said
    losses, average = in_pytorch(flags[1], optimizer)
    np.testing.assert_allclose(runs.losses(tmp_path), losses, atol=2e-5)
    saved = runs.weights(tmp_path)
    for name, expected in average.items():
        if not name.endswith("key.bias"):  # Its gradient is only rounding error.
            np.testing.assert_allclose(saved[name], expected, atol=3e-5, err_msg=name)


def test_the_average_is_scored_leaves_training_alone_and_resumes_exactly(flags, tmp_path):
    held_out = runs.write_rows(tmp_path / "held-out.jsonl", ROWS[24:])
    flags = *flags, "--optimizer", "lamb", "--checkpoint-every", 4
    plain, run, resumed = (tmp_path / name for name in ("plain", "run", "resumed"))
    runs.here(*flags, "--ema-decay", 0, "--output", plain)
    flags += "--dev", held_out, "--test", held_out, "--eval-every", 3
    runs.here(*flags, "--output", run)
    np.testing.assert_allclose(runs.losses(run), runs.losses(plain), atol=1e-5)

    runs.here("predict", "--model", run, "--data", held_out, "--output", tmp_path / "said.jsonl")
    predicted = [list(line["scores"].values()) for line in runs.lines(tmp_path / "said.jsonl")]
    last = f"checkpoints/step-{STEPS:08}/state-00.safetensors"
    scored = safetensors.numpy.load_file(run / last)["best_dev/outputs"]
    assert runs.summary(run)["best_step"] < STEPS, "so the checkpoint has its outputs"
    np.testing.assert_allclose(scored, predicted, atol=1e-5)

    shutil.copytree(run, resumed)
    runs.rewind(resumed, 4)
    assert "Resuming from the checkpoint of step 4" in runs.here(*flags, "--output", resumed)
    assert runs.losses(resumed) == runs.losses(run)
    for name in (last, "model/model.safetensors"):
        assert (resumed / name).read_bytes() == (run / name).read_bytes()
    assert runs.summary(resumed)["weights_sha256"] == runs.summary(run)["weights_sha256"]


def test_layer_decay_above_one_is_refused():
    assert "above 0 and at most 1, not" in runs.here("--layer-decay", 1.5, status=2)
