"""A loop in a head, with TensorFlow's own gradient, in the compiled step."""

import contextlib
import shutil

import numpy as np
import pytest

from tests import runs, support
from tests.gpu import interpreter
from tests.gpu.test_kernels import KERNELS, assert_alike, model
from tests.models.harness import random_tokens
from trainer.machine.quiet import tf
from trainer.nn import pooling
from trainer.nn.outside import outside
from trainer.nn.tuning import Tuning

pytestmark = pytest.mark.long


def unbounded(x):
    return tf.while_loop(lambda n, _: n < 3, lambda n, y: (n + 1, tf.tanh(y) * x), (0, x))[1]


def over_tokens(x):
    return tf.map_fn(lambda row: tf.tanh(row) * row, x)


def scanned(x):
    return tf.scan(lambda y, more: tf.tanh(y) + more, tf.stack([x, 2 * x, 3 * x]))[-1]


@pytest.mark.parametrize(
    ("loop", "around", "tuning"),
    [
        (unbounded, contextlib.nullcontext, Tuning(xla=True)),
        (over_tokens, contextlib.nullcontext, Tuning(xla=True)),
        (scanned, outside, Tuning(xla=True)),
        (scanned, contextlib.nullcontext, KERNELS),
    ],
)
def test_gradients_equal_the_plain_graphs(monkeypatch, loop, around, tuning):
    def head(net):
        x = net.tokens()
        with around():
            x = loop(x)
        return pooling.means(x, net.inputs(pooling.row_tokens))

    if tuning.triton:
        interpreter.use(monkeypatch)
    tokens = random_tokens([9, 2, 5], 48)
    assert_alike(*model("bert", num_hidden_layers=1), head, tuning, tokens=tokens)


def test_an_installed_task_trains_compiled_on_two_ranks(tmp_path):
    """The example task, with a loop after its logits."""
    package = shutil.copytree(support.ROOT / "examples" / "ordinal", tmp_path / "packages")
    with (package / "trainer_ordinal" / "task.py").open("a") as source:
        source.write(
            "\n    def logits(self, encoder, outputs):\n"
            "        x = super().logits(encoder, outputs)\n"
            "        return tf.scan(lambda y, z: tf.tanh(y) + z, tf.stack([x, x, x]))[-1]\n"
        )
    (about := package / "looped-1.dist-info").mkdir()
    (about / "METADATA").write_text("Name: looped\nVersion: 1\n")
    (about / "entry_points.txt").write_text("[trainer.tasks]\nordinal = trainer_ordinal:SPEC\n")
    rows = [{"text": row["text"], "label": at % 4} for at, row in enumerate(runs.ROWS[:40])]
    flags = "--task", "ordinal", "--model", runs.write_model(tmp_path / "bert")
    flags += "--train", runs.write_rows(tmp_path / "rows.jsonl", rows), "--batch-size", 8
    flags += "--max-steps", 3, "--log-every", 1, "--learning-rate", 1e-2
    for step, ranks in (("--no-xla", None), ("--xla", 2)):
        given = *flags, step, "--output", tmp_path / step
        support.trainer(*given, ranks=ranks, env={"PYTHONPATH": str(package)})
    plain, compiled = (runs.losses(tmp_path / step) for step in ("--no-xla", "--xla"))
    assert len(plain) == 3
    np.testing.assert_allclose(compiled, plain, atol=1e-5)
