"""--gradient-rank: against the paper's algorithm, and on any number of ranks."""

import numpy as np
import pytest

from tests import runs
from tests.slow.forked import Forked
from trainer.machine.quiet import tf
from trainer.nn.parameters import Parameters
from trainer.nn.weight import Group, Weight
from trainer.training import exchange_advice, low_rank, state, stepper
from trainer.training.low_rank import LowRank

RANK = 3
CLOSE = 1e-4  # of losses that should differ only by rounding


class Alone:
    """The compression of two stacked matrices, a bias and a head's matrix, on one rank."""

    def __init__(self):
        with tf.Graph().as_default():
            held = Parameters()
            given = [
                held.create([Weight(name, (20, 30), Group.ENCODER) for name in "ab"], [40, 30]),
                held.create([Weight("bias", (30,), Group.ENCODER)], [30]),
                held.create([Weight("head", (20, 30))], [20, 30]),
            ]
            self.fed = [tf.compat.v1.placeholder(tf.float32, each.value.shape) for each in given]
            self.scale = tf.compat.v1.placeholder(tf.float32, [])
            mine = dict(zip(given, self.fed, strict=True))
            self.ours = ours = LowRank(mine, RANK, self.scale, lambda tensors, name: tensors)
            values = ours.values(tf.linalg.global_norm(list(ours.gradients.values())))
            self.writes = [variable.assign(value) for variable, value in values.items()]
            self.session = tf.compat.v1.Session()
            self.session.run([variable.initializer for variable in values])

    def step(self, matrices, scale=1.0):
        given = [matrices.reshape(40, 30), matrices[0, 0], matrices[1]]
        feed = {x: scale * value for x, value in zip(self.fed, given, strict=True)}
        fetches = [list(self.ours.gradients.values()), self.writes]
        (found, *others), _ = self.session.run(fetches, feed | {self.scale: scale})
        for other, expected in zip(others, given[1:], strict=True):
            np.testing.assert_array_equal(other, np.float32(scale * expected))
        return found.reshape(2, 20, 30) / scale


def test_it_is_the_papers_algorithm_whatever_the_loss_scale_and_the_skipped_steps(monkeypatch):
    monkeypatch.setattr(low_rank, "_NUDGE", 1e-7)
    ours, random = Alone(), np.random.default_rng(1)
    right, error = np.random.default_rng(0).standard_normal((30, RANK), np.float32), 0
    for step in range(8):
        gradients = random.standard_normal((2, 20, 30))
        left = np.linalg.qr((gradients + error) @ right).Q
        right = (gradients + error).mT @ left
        error = gradients + error - left @ right.mT
        np.testing.assert_allclose(ours.step(gradients, 4.0**step), left @ right.mT, atol=1e-4)
        gradients[0, 1, 0] = np.inf
        assert not np.isfinite(ours.step(gradients)[0]).all()


def test_a_gradient_of_too_few_directions_passes_whole_and_rounding_chooses_no_others():
    found = []
    for rounding in (0, 1e-7):
        ours, random = Alone(), np.random.default_rng(1)
        assert not ours.step(np.zeros((2, 20, 30))).any()
        for size in (1e-9, 1, 1e6):
            thin = size * random.standard_normal((2, 20, 1)) @ random.standard_normal((2, 1, 30))
            noisy = thin * (1 + rounding * random.standard_normal(thin.shape))
            np.testing.assert_allclose(ours.step(noisy), thin, atol=1e-5 * size)
        found.append(ours.step(1e6 * random.standard_normal((2, 20, 30))))
    np.testing.assert_allclose(*found, atol=1e-3 * 1e6)


def test_the_advice_names_a_batch_size_that_would_help_or_none():
    assert "--batch-size 128 " in exchange_advice.remedy(0.5, 32, can_compress=True)
    assert "--batch-size" not in exchange_advice.remedy(1.0, 32, can_compress=True)
    assert "--gradient-rank 16" not in exchange_advice.remedy(0.5, 32, can_compress=False)


@pytest.mark.parametrize(("waited", "warnings"), [(0.0, 0), (100.0, 1)])
def test_a_run_that_mostly_waits_says_so_once(small_flags, tmp_path, monkeypatch, waited, warnings):
    monkeypatch.setattr(stepper, "waited", lambda times: waited)
    said = runs.here(*small_flags, "--max-steps", 12, "--output", tmp_path)
    assert said.count("of this run. --gradient-rank 16 sends") == warnings


def test_it_is_refused_beside_fp16_compression(small_flags):
    said = runs.here(*small_flags, "--gradient-rank", 4, "--compress-gradients", status=2)
    assert "Remove --compress-gradients" in said


@pytest.fixture(scope="module")
def flags(small_flags):
    return *small_flags, "--max-steps", 40, "--checkpoint-every", 20, "--gradient-rank", 2


@pytest.fixture(scope="module")
def alone(flags, tmp_path_factory):
    run = tmp_path_factory.mktemp("alone")
    runs.here(*flags, "--output", run)
    return run


def on(ranks, run, *flags):
    with Forked(run.with_name("log"), *flags, "--output", run, ranks=ranks) as job:
        assert job.wait(600) == [0] * ranks, job.said
    assert len(set(runs.summary(run)["weights_sha256"])) == 1
    return job.said


def assert_close(run, other):
    assert len(runs.losses(run)) == 40
    np.testing.assert_allclose(runs.losses(run), runs.losses(other), atol=CLOSE, rtol=0)


@pytest.mark.long
def test_it_changes_the_run_and_one_rank_resumes_to_the_same_bits(flags, alone, tmp_path):
    runs.here(*flags[:-2], "--output", tmp_path)
    assert np.abs(np.subtract(runs.losses(tmp_path), runs.losses(alone))).max() > 20 * CLOSE
    runs.here(*flags, "--overwrite", "--output", tmp_path)
    runs.rewind(tmp_path, 20)
    runs.here(*flags, "--output", tmp_path)
    assert runs.losses(tmp_path) == runs.losses(alone)


@pytest.mark.long
@pytest.mark.parametrize(
    ("first", "then"),
    [((4,), (2, "--xla", "--token-cap", 100)), ((2, "--xla"), (3, "--token-cap", 100))],
)
def test_any_ranks_and_either_step_give_the_same_losses_across_a_resume(
    flags, alone, tmp_path, first, then
):
    run = tmp_path / "run"
    on(first[0], run, *flags, *first[1:])
    assert_close(run, alone)
    runs.rewind(run, 20)
    assert "checkpoint of step 20" in on(then[0], run, *flags, *then[1:])
    assert_close(run, alone)


@pytest.mark.long
def test_further_pretraining_factors_the_tied_word_table(small_inputs, tmp_path):
    given = "--model", small_inputs / "bert", "--train", small_inputs / "train.jsonl"
    given += "--task", "mlm", "--max-steps", 40, "--log-every", 1, "--gradient-rank", 2
    runs.here(*given, "--output", tmp_path / "one")
    on(2, tmp_path / "two", *given)
    assert_close(tmp_path / "two", tmp_path / "one")


@pytest.mark.long
def test_skipped_steps_leave_the_errors_alone_in_a_window(flags, tmp_path, monkeypatch):
    monkeypatch.setattr(state, "_STEPS_TO_GROW", 2)  # So the loss scale overflows time and again.
    given = *flags, "--xla", "--precision", "fp16", "--output", tmp_path
    runs.here(*given)
    first = runs.losses(tmp_path)
    assert 3 < runs.summary(tmp_path)["skipped_steps"] < 20
    assert np.isfinite(first).all()
    runs.rewind(tmp_path, 20)
    runs.here(*given)
    assert runs.losses(tmp_path) == first
