"""Every task, head and precision, against the plain graph on the CPU in fp32.

`make gpu-test` runs these cases on GPUs, both compiled and plain. `make test` runs them on the CPU.
"""

import functools
import json
import os
import subprocess
import sys
from unittest import mock

import numpy as np
import pytest
import safetensors.numpy
from tensorflow.python.framework import config as tf_config

from tests import runs, support
from tests.task_rows import flags_for
from trainer.machine import hardware
from trainer.tasks import registry
from trainer.training import state

ASKED = os.environ.get("TRAINER_TEST_GPUS")  # "all", or as in CUDA_VISIBLE_DEVICES
ON_GPU = ASKED is not None
STEPS = ("--xla", "--no-xla") if ON_GPU else ("--xla",)
HEADS = {
    "multilabel": ("cls", "mean", "rcnn", "rcnn-att"),
    "classify": ("cls",),
    "regress": ("mean",),
    "tag": ("crf", "softmax", "bilstm-crf"),
    "mlm": ("mlm",),
    "qa": ("span",),
    "retrieval": ("embedding",),
    "rerank": ("cls",),
}
WITH_LOSS_SCALE = """from trainer.cli.main import main
from trainer.training import state
state.FIRST_LOSS_SCALE = {}
main()"""
HALVES = [(task, HEADS[task][0]) for task in (HEADS if ON_GPU else ["multilabel"])]


@pytest.fixture(scope="module")
def cards():
    if not ON_GPU:
        return []
    found = map(str, range(len(hardware.nvidia_cards())))
    visible = (
        list(found) if ASKED == "all" else [x for x in ASKED.split(",") if x not in ("", "-1")]
    )
    if not (visible and hardware.nvidia_cards()):
        pytest.exit("make gpu-test needs an NVIDIA GPU, and this machine shows none.", returncode=1)
    return visible


@pytest.fixture(scope="module")
def train(small_inputs, tmp_path_factory, cards):
    """`train(task, head, *flags)` is a short run on the device under test; by default a CPU's."""
    folder = tmp_path_factory.mktemp("cases")

    @functools.cache
    def run(task, head, *flags, on_cpu=False, ranks=None, loss_scale=state.FIRST_LOSS_SCALE):
        output = tmp_path_factory.mktemp("run")
        # All rows are in each batch, so one shape is compiled. Dropout is on.
        given = [*flags_for(task, folder), "--head", head, "--model", small_inputs / "bert"]
        given += ["--max-steps", 6, "--eval-every", 5, "--log-every", 1, "--learning-rate", 3e-3]
        given += ["--output", output, "--device", "gpu" if ON_GPU and not on_cpu else "cpu"]
        given += ["--precision", "fp32", *flags]
        variables = {"CUDA_VISIBLE_DEVICES": ",".join(cards)}
        if ranks:
            support.trainer(*given, ranks=ranks, env=variables)
        elif ON_GPU and not on_cpu:
            command = [sys.executable, "-c", WITH_LOSS_SCALE.format(loss_scale), *map(str, given)]
            subprocess.run(command, env=os.environ | variables, check=True, timeout=600)
        else:
            try:
                with mock.patch("trainer.training.run.FIRST_LOSS_SCALE", loss_scale):
                    runs.here(*given)
            finally:
                tf_config.disable_op_determinism()
        return output

    return run


def assert_alike(run, reference, tolerance):
    assert runs.summary(run)["device"] == ("gpu" if ON_GPU else "cpu")
    assert len(runs.losses(run)) == 6
    np.testing.assert_allclose(runs.losses(run), runs.losses(reference), tolerance, tolerance)


def in_fp32():
    """A GPU multiplies fp32 matrices in TF32, unless --deterministic is given."""
    return 5e-3 if ON_GPU else 1e-5


def test_the_cases_cover_every_head():
    tasks = registry.installed()
    assert HEADS.keys() == tasks.keys()
    every = {head for task in tasks.values() for head in task.heads}
    assert {head for heads in HEADS.values() for head in heads} == every


@pytest.mark.parametrize("step", STEPS)
@pytest.mark.parametrize(("task", "head"), [(t, h) for t, heads in HEADS.items() for h in heads])
def test_each_head(train, task, head, step):
    run, reference = train(task, head, step), train(task, head, on_cpu=True)
    assert runs.summary(run)["xla"] == (step == "--xla")
    assert_alike(run, reference, in_fp32())
    ours, theirs = (outputs_on_dev(each) for each in (run, reference))
    if task == "retrieval":  # The cosines, since rounding may swap two ranks.
        ours, theirs = ours[:, -3:-1], theirs[:, -3:-1]
    if task == "rerank":
        ours, theirs = ours[:, -1], theirs[:, -1]
    np.testing.assert_allclose(ours, theirs, 20 * in_fp32(), 20 * in_fp32())


def checkpoint(run, number=-1):
    paths = sorted(run.glob("checkpoints/*"))[number].glob("*.safetensors")
    return {k: v for path in paths for k, v in safetensors.numpy.load_file(path).items()}


def outputs_on_dev(run):
    """What the best model so far gave in its evaluation, as the last checkpoint keeps it."""
    (outputs,) = (array for name, array in checkpoint(run).items() if name.startswith("best_dev"))
    if json.loads((run / "config.json").read_text())["settings"]["task"] == "qa":
        return outputs[:, -1]  # Of two spans that are nearly as good, rounding may pick either.
    return outputs[..., 1] if outputs.ndim == 3 else outputs  # Of tags, their probabilities.


@pytest.mark.parametrize("step", STEPS)
@pytest.mark.parametrize("precision", ["bf16", "fp16"])
@pytest.mark.parametrize(("task", "head"), HALVES)
def test_half_precision(train, task, head, precision, step):
    # fp16 skips steps while it looks for a loss scale, and would then lag behind the reference.
    run = train(task, head, step, "--precision", precision, loss_scale=64)
    reference = train(task, head, on_cpu=True)
    assert json.loads((run / "config.json").read_text())["settings"]["precision"] == precision
    assert runs.summary(run)["skipped_steps"] == 0
    assert_alike(run, reference, 3e-2)
    assert runs.losses(run) != runs.losses(reference)
    assert_updated_alike(run, reference)


@pytest.mark.parametrize("step", ["--xla", "--no-xla"])
def test_a_step_that_fp16_skips_changes_nothing(train, step):
    """Every step has the same rows and rate, so the others make a shorter run in fp32."""
    flags = "classify", "mean", "--dropout", 0, "--schedule", "constant", "--warmup", 0
    run = train(*flags, step, "--precision", "fp16", "--max-steps", 16, loss_scale=2**26)
    applied = [line["loss"] for line in runs.steps(run) if line["grad_norm"] is not None]
    assert 4 <= len(applied) == 16 - runs.summary(run)["skipped_steps"] <= 14
    reference = train(*flags, "--max-steps", len(applied), on_cpu=True)
    expected = runs.losses(reference)
    assert expected[0] - expected[-1] > 0.01
    np.testing.assert_allclose(applied, expected, atol=1e-3)
    assert_updated_alike(run, reference)


def assert_updated_alike(run, reference):
    """Losses hardly move in six steps, but the first moments hold every step's gradient."""
    stored = checkpoint(run), checkpoint(reference)
    names = [name for name in stored[1] if name.startswith("adam_m")]
    ours, theirs = (np.concatenate([each[name].ravel() for name in names]) for each in stored)
    assert np.linalg.norm(ours - theirs) < 0.15 * np.linalg.norm(theirs)


@pytest.mark.parametrize(
    ("task", "step"),
    [
        (task, step)
        for task in HEADS
        for step in ("--no-xla", "--xla")[: 1 + (ON_GPU or task == "mlm")]
    ],
)
def test_deterministic(train, task, step):
    flags = task, HEADS[task][0], step, "--deterministic"
    run = train(*flags)
    assert_alike(run, train(task, HEADS[task][0], on_cpu=True), 1e-4)
    if ON_GPU or step == "--no-xla":
        again = train(*flags, "--keep-checkpoints", 3)
        assert runs.summary(again)["weights_sha256"] == runs.summary(run)["weights_sha256"]


@pytest.mark.parametrize("step", STEPS)
def test_two_ranks(train, cards, step):
    if ON_GPU:
        if len(cards) < 2:
            pytest.skip("this needs two GPUs")
        import horovod.tensorflow as hvd

        assert hvd.nccl_built(), "run `trainer install-horovod --nccl`"
    run = train("mlm", "mlm", step, ranks=2)
    assert_alike(run, train("mlm", "mlm", on_cpu=True), in_fp32())
    assert len(set(runs.summary(run)["weights_sha256"])) == 1
