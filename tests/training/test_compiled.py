"""The compiled step against the plain graph, with dropout on."""

import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.gpu import check, kernels
from benchmarks.gpu.step import Step, job_for_gpu, needed_for
from tests import runs, support
from tests.models.harness import random_tokens
from trainer.nn.batch import Shape
from trainer.nn.compiled import program, shapes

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


def test_layers_share_programs_and_each_gradient_is_ready_before_the_layers_below(small_inputs):
    paths = {"model": small_inputs / "bert", "train": small_inputs / "train.jsonl"}
    graph = Step.of(job_for_gpu(**{name: str(path) for name, path in paths.items()})).graph
    backward = [c for c in program.calls(graph.graph) if c.program.name == "layer_backward"]
    upper, lower = backward
    assert upper.program is lower.program
    totals = dict(zip(graph.gradients, graph.accumulator.totals, strict=True))
    (sent,) = (total for p, total in totals.items() if p.name == "bert.encoder.layer.1")
    assert upper.op in needed_for([sent])
    assert lower.op not in needed_for([sent])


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
@given(st.lists(lengths, min_size=1, max_size=20), lengths, st.integers(30, 400))
def test_any_shard_is_cut_into_the_planned_shapes(sample, unseen, cap):
    planned = shapes.TrainingShapes(
        (random_tokens(each, 9) for each in sample),
        random_tokens([2], 9),
        Shape(40, 1, 0, 1, 40),
        cap,
    )
    assert len(planned.shapes) <= 7
    tokens = random_tokens(unseen, 9)
    for cut in (planned.cut(tokens), shapes.InferenceShape(cap, None).cut(tokens)):
        assert sorted(np.concatenate([rows for rows, _ in cut])) == list(range(len(unseen)))
        for rows, shape in cut:
            assert shapes.holds(shape, shapes.needed(tokens.take(rows), shape.width))
    assert {shape for _, shape in planned.cut(tokens)} <= set(planned.shapes)


def test_the_gpu_check_reads_kernels_and_can_fail():
    axes = {"gemm_backend_config": {"dot_dimension_numbers": {"lhs_contracting_dimensions": ["1"]}}}
    hlo = f"""
%fused (p: f32[100]) -> bf16[12] {{
  %p = f32[100]{{0}} parameter(0)
  %s = f32[12]{{0}} slice(%p), slice={{[0:12]}}
  ROOT %c = bf16[12]{{0}} convert(%s)
}}
ENTRY %main (w: f32[100], x: bf16[5,3]) -> bf16[5,4] {{
  %w = f32[100]{{0}} parameter(0)
  %x = bf16[5,3]{{1,0}} parameter(1)
  %cast = bf16[12]{{0}} fusion(%w), kind=kLoop, calls=%fused
  %b = bf16[3,4]{{1,0}} bitcast(%cast)
  ROOT %dot = (bf16[5,4]{{1,0}}, s8[99]{{0}}) custom-call(%x, %b), backend_config={json.dumps(axes)}
}}"""
    assert kernels.kernels(hlo) == [("cast", 48 + 24, 0, ""), ("dot", 30 + 24 + 40, 120, "bf16")]
    figures = [check.Figure("kernels", 1000, "A100"), check.Figure("kernels", 1010, "T4")]
    assert check.over_budget(figures) == ["T4: kernels is 1010, over 1000"]
