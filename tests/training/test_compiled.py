"""The compiled step against the plain graph, with dropout on."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.gpu import check, cross_compile
from benchmarks.gpu import step as steps
from benchmarks.gpu.step import needed_for
from tests import runs, support
from tests.models.harness import random_tokens
from trainer.nn.batch import Shape
from trainer.nn.compiled import shapes
from trainer.training import batching, compiled_stepper, exchange, state

quick = settings(derandomize=True, database=None, deadline=None, max_examples=40)
lengths = st.lists(st.integers(2, 40), min_size=1, max_size=30)


@pytest.fixture(scope="module")
def flags(small_flags):
    return *small_flags, "--max-steps", 40, "--checkpoint-every", 20, "--head-learning-rate", 1e-2


@pytest.fixture(scope="module")
def plain(flags, tmp_path_factory):
    run = tmp_path_factory.mktemp("plain")
    assert "Step: plain graph (the default on a CPU)" in runs.here(*flags, "--output", run)
    return run


def assert_equal_losses(run, plain):
    assert len(runs.losses(run)) == 40
    np.testing.assert_allclose(runs.losses(run), runs.losses(plain), atol=1e-4, rtol=0)


def test_a_run_with_accumulation_may_switch_either_way_when_it_resumes(flags, plain, tmp_path):
    compiled = *flags, "--xla", "--token-cap", 200, "--output", tmp_path
    said = runs.here(*compiled)
    assert "Step: compiled by XLA (--xla)" in said
    assert "Compiled in " in said
    assert runs.summary(tmp_path)["seconds"]["compiling"] > 0
    assert_equal_losses(tmp_path, plain)
    for name, weight in runs.weights(plain).items():
        np.testing.assert_allclose(runs.weights(tmp_path)[name], weight, atol=1e-3, err_msg=name)

    runs.rewind(tmp_path, 20)
    assert "Resuming from the checkpoint of step 20" in runs.here(*flags, "--output", tmp_path)
    assert_equal_losses(tmp_path, plain)

    runs.here(*flags, "--overwrite", "--output", tmp_path)
    runs.rewind(tmp_path, 20)
    assert "Resuming from the checkpoint of step 20" in runs.here(*compiled)
    assert_equal_losses(tmp_path, plain)


def test_four_ranks_of_which_one_is_sometimes_left_without_rows(flags, plain, tmp_path):
    support.trainer(*flags, "--xla", "--output", tmp_path, ranks=4)
    assert_equal_losses(tmp_path, plain)
    assert len(set(runs.summary(tmp_path)["weights_sha256"])) == 1


def test_frozen_layers_and_windows(small_flags, tmp_path):
    given = *small_flags, "--freeze-layers", 1, "--max-length", 8, "--window-overlap", 2
    given += "--batch-size", 67, "--max-steps", 4
    for step in ("--xla", "--no-xla"):
        runs.here(*given, step, "--output", tmp_path / step[2:])
    ours, theirs = (runs.weights(tmp_path / name) for name in ("xla", "no-xla"))
    for name in theirs:
        exact = ".layer.0." in name or "embeddings" in name
        np.testing.assert_allclose(ours[name], theirs[name], 0, 0 if exact else 1e-4, err_msg=name)


def test_predict_and_embed(plain, small_inputs, tmp_path):
    given = "--model", plain, "--data", small_inputs / "train.jsonl", "--token-cap", 300
    for step in ("--xla", "--no-xla"):
        said = runs.here("predict", *given, step, "--output", tmp_path / f"{step}.jsonl")
        assert said.count("Compiled in ") == (step == "--xla")
        runs.here("embed", *given, step, "--pooling", "max", "--output", tmp_path / f"{step}.npy")
    scores = (
        [list(line["scores"].values()) for line in runs.lines(tmp_path / f"{step}.jsonl")]
        for step in ("--xla", "--no-xla")
    )
    np.testing.assert_allclose(*scores, atol=1e-5)
    np.testing.assert_allclose(*map(np.load, tmp_path.glob("*.npy")), atol=1e-5)


def step_for_gpus(small_inputs, gpus, **flags):
    paths = {"model": small_inputs / "bert", "train": small_inputs / "train.jsonl"}
    flags |= {name: str(path) for name, path in paths.items()}
    return steps.Step.of(steps.job_for_gpu(gpus=gpus, kernels="plain", **flags))


def test_on_one_gpu_all_of_a_step_is_one_program_that_is_fed_nothing_on_the_device(small_inputs):
    flags = {"optimizer": "lamb", "ema_decay": 0.9, "precision": "fp16"}
    (call,) = step_for_gpus(small_inputs, 1, **flags).calls(1)
    (program,) = steps.programs([call])
    fed = {op.name for op in needed_for([program]) if op.type == "Placeholder"}
    assert (fed, call.loose) == ({"spans"}, {})


def test_each_exchange_can_start_before_the_layers_below(small_inputs, monkeypatch):
    monkeypatch.setattr(exchange, "_BUCKET_WEIGHTS", 1000)
    programs = steps.programs(step_for_gpus(small_inputs, 2).calls(1))
    *passes, update = programs
    sums = [op for op in needed_for([update]) if op.type.startswith("Horovod")]
    assert len({program.program.name for program in programs}) == len(programs) == 5
    before = sorted(len(needed_for([op]) & set(passes)) for op in sums)
    assert before == [1, 2, 3, 4, 4]  # The word rows go with the last.
    assert not needed_for(passes) & set(sums)
    assert all(needed_for([op]) & set(sums) == {op} for op in sums)  # None waits for another.


def test_the_host_waits_only_where_it_needs_the_weights(flags, plain, tmp_path, monkeypatch):
    monkeypatch.setattr(compiled_stepper, "_WINDOW_SECONDS", 1e9)
    ends, run = [], compiled_stepper.CompiledStepper.run

    def noted(self, batches, *given):
        ends.append(batches[-1].step)
        return run(self, batches, *given)

    monkeypatch.setattr(compiled_stepper.CompiledStepper, "run", noted)
    runs.here(*flags, "--xla", "--eval-every", 27, "--output", tmp_path / "windows")
    assert ends == [1, 2, 3, 5, 9, 17, 20, 27, 40]
    assert_equal_losses(tmp_path / "windows", plain)


def test_skipped_steps_and_a_resume_give_the_same_bits_whatever_the_windows(
    flags, tmp_path, monkeypatch
):
    monkeypatch.setattr(state, "_STEPS_TO_GROW", 2)  # So the loss scale overflows time and again.
    given = *flags, "--xla", "--precision", "fp16", "--optimizer", "lamb", "--ema-decay", 0.8
    given += "--weight-decay", 0.3, "--dev-fraction", 0
    found = []
    for seconds, step in ((0, 0), (1e9, 0), (1e9, 20)):
        monkeypatch.setattr(compiled_stepper, "_WINDOW_SECONDS", seconds)
        run = tmp_path / str(seconds)
        if step:
            runs.rewind(run, step)
        runs.here(*given, "--output", run)
        lines = [(x["loss"], x["grad_norm"], x["loss_scale"]) for x in runs.steps(run)]
        found.append((lines, (run / "model/model.safetensors").read_bytes()))
        assert 3 < runs.summary(run)["skipped_steps"] < 20
    assert found[0] == found[1] == found[2]


def test_a_step_that_fits_no_planned_shape_is_compiled_when_it_comes(
    flags, plain, tmp_path, monkeypatch
):
    monkeypatch.setattr(batching, "_SAMPLED_STEPS", 1)
    runs.here(*flags, "--xla", "--output", tmp_path)
    assert_equal_losses(tmp_path, plain)


def test_another_process_finds_the_programs_on_disk(small_flags, tmp_path):
    def programs(*more):
        given = *small_flags, "--xla", "--max-steps", 2, *more, "--overwrite"
        variables = {"TRAINER_CACHE": str(tmp_path), "TF_XLA_FLAGS": ""}
        support.trainer(*given, "--output", tmp_path / "run", env=variables)
        return {path: path.stat().st_mtime_ns for path in tmp_path.glob("xla/*/*")}

    first = programs("--learning-rate", 1e-4)
    assert first
    assert programs("--learning-rate", 3e-4, "--weight-decay", 0.2) == first


@quick
@given(lengths, st.integers(40, 100))
def test_packed_sequences_never_overlap_or_cross_a_row(values, width):
    firsts, count = shapes.pack(np.array(values), width)
    cells = [
        cell for first, n in zip(firsts, values, strict=True) for cell in range(first, first + n)
    ]
    assert len(set(cells)) == len(cells)
    assert max(cells) < count * width
    assert all(first % width + n <= width for first, n in zip(firsts, values, strict=True))


@quick
@given(
    st.lists(lengths, min_size=1, max_size=20),
    lengths,
    st.integers(30, 400),
    st.sampled_from([shapes.Padding(), shapes.Padding(64), shapes.Padding(64, packed=False)]),
    st.sampled_from([0, 0.6]),
)
def test_any_shard_is_cut_into_the_planned_shapes(sample, unseen, cap, padding, room):
    shards = (random_tokens(each, 9) for each in sample)
    given = random_tokens([2], 9), Shape(40, 1, 0, 1, 40), cap, padding, room
    planned, tokens = shapes.TrainingShapes(shards, *given), random_tokens(unseen, 9)
    assert len({*planned.whole, *planned.parts}) <= 7
    for cut in (planned.cut(tokens), shapes.InferenceShape(cap, None, padding).cut(tokens)):
        assert sorted(np.concatenate([rows for rows, _ in cut])) == list(range(len(unseen)))
        for rows, shape in cut:
            assert shapes.holds(shape, padding.needed(tokens.take(rows), shape.width))
            assert shape.tokens % padding.unit == 0
            assert bool(shape.packs and shape.width) == padding.packed
    found = [shape for _, shape in planned.cut(tokens)]
    assert set(found) <= {*planned.parts, *planned.whole * (len(found) == 1)}


def test_the_gpu_check_counts_kernels_and_can_fail():
    hlo = """
%fused (p: f32[100]) -> bf16[12] {
  %p = f32[100]{0} parameter(0)
  %s = f32[12]{0} slice(%p), slice={[0:12]}
  ROOT %c = bf16[12]{0} convert(%s)
}
ENTRY %main (w: f32[100], x: bf16[5,3]) -> bf16[5,4] {
  %w = f32[100]{0} parameter(0)
  %x = bf16[5,3]{1,0} parameter(1)
  %cast = bf16[12]{0} fusion(%w), kind=kLoop, calls=%fused
  %b = bf16[3,4]{1,0} bitcast(%cast)
  ROOT %dot = (bf16[5,4]{1,0}, s8[99]{0}) custom-call(%x, %b), backend_config={}
}"""
    assert cross_compile.count_kernels(hlo) == 2
    with pytest.raises(ValueError, match="has a while"):
        cross_compile.count_kernels(hlo.replace("custom-call", "while"))
    figures = [check.Figure("bytes spilled", 0, "A100"), check.Figure("bytes spilled", 8, "L4")]
    assert check.over_budget(figures) == ["L4: bytes spilled is 8, over 0"]
