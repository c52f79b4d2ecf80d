"""The CRF's kernels, cuDNN's LSTM, the check on the card, and whole runs that use the kernels."""

import dataclasses
import re
import types

import numpy as np
import pytest
import torch

from benchmarks.gpu import comparisons
from benchmarks.gpu import step as steps
from tests import runs
from tests.gpu import interpreter
from tests.gpu.test_kernels import model
from tests.tagging import made_up
from tests.tagging import test_crf as crfs
from trainer.distributed import rendezvous, start
from trainer.distributed.session import Session
from trainer.errors import TrainerError
from trainer.kernels import choice
from trainer.machine.device import Device
from trainer.machine.quiet import tf
from trainer.nn import kernel_check, launch
from trainer.nn.batch import MicroBatch, Shape
from trainer.nn.compiled.buffers import placeholders
from trainer.nn.compiled.plan import Plan
from trainer.nn.crf.head import over_words
from trainer.nn.encoder import Encoder
from trainer.nn.gradients import custom_gradient
from trainer.nn.inputs import Inputs
from trainer.nn.kernel_check import Comparison, Needs
from trainer.nn.parameters import Parameters
from trainer.nn.tuning import Tuning
from trainer.text.tokens import Tokens, Words

CPU = Device("cpu", "a card", 1)


@pytest.fixture
def launches(monkeypatch):
    return interpreter.use(monkeypatch)


def by_the_kernels(case, counts, allowed):
    """What `crfs.Model` gives, with three words and a sentence of filler."""
    lengths, words, ids = case.lengths, len(case.tags), np.zeros(len(case.tags), np.int64)
    tokens = Tokens(ids, ids, lengths, 0 * lengths + 1, words=Words(lengths, ids, ids))
    batch = MicroBatch(tokens, shape=Shape(0, len(lengths) + 1, words + 3, 0, 0))
    weights = np.repeat(case.weights, lengths, 0).astype(np.float32)
    given = [batch.per_selected(x) for x in (case.tags, weights, case.scores[0])] + case.scores[1:]
    with tf.Graph().as_default():
        tags, weights, *scores = fed = [tf.compat.v1.placeholder(x.dtype, x.shape) for x in given]
        net = Encoder(comparisons.SMALL, Parameters(), Inputs(), Tuning(triton=90))
        crf, packed = over_words(net, scores, counts), placeholders()
        fetches = [crf.terms(tags), crf.decode(allowed), crf.marginals()]
        fetches += tf.gradients(fetches[0], scores, weights)
        feed = dict(zip(fed, given, strict=True)) | net.inputs.feed(batch)
        call = Plan(packed, 90, fetches).pack(feed)
        assert len(call.plan.bound(call.layout).calls) == 1
        terms, path, marginals, *gradients = tf.compat.v1.Session().run(*call.for_session())
    assert not gradients[0][words:].any()
    loss = np.zeros(case.weights.shape)
    np.add.at(loss, np.repeat(np.arange(len(lengths)), lengths), terms[:words])
    return loss, path[:words], marginals[:words], [gradients[0][:words], *gradients[1:]]


@pytest.mark.parametrize(
    ("lengths", "sizes"),
    [(crfs.LENGTHS, {}), ([40, 3], {"emissions": 1e4, "transitions": 30}), ([9], {"edges": 300})],
)
def test_the_crf(launches, lengths, sizes):
    case = crfs.made_up(lengths, **sizes)
    loss, path, marginals, gradients = by_the_kernels(case, crfs.COUNTS, crfs.ALLOWED)
    expected = crfs.Model()(case)
    np.testing.assert_allclose(loss, expected.loss, 1e-5, 1e-4)
    np.testing.assert_array_equal(path, expected.path)
    np.testing.assert_allclose(marginals, expected.marginals, atol=1e-5)
    for ours, theirs in zip(gradients, expected.gradients, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-4)
    assert launches == {"crf.sums": 2, "crf.best_path": 1}  # for the loss, and for the marginals


def errors(tuning, needs, length=64):
    comparison = Comparison(comparisons.SMALL, tuning, needs, length)
    return comparison.errors(Session(comparison.graph, CPU, rendezvous.join()))


@pytest.mark.parametrize("length", [64, None])
def test_the_check_on_the_card_passes_right_kernels(launches, length):
    found = errors(Tuning("fp16", xla=True, triton=90), Needs(True, (2, 5), False), length)
    assert 0 < max(found.values()) < kernel_check.TOLERANCE / 10
    assert len(found) == (17 if length else 2)


@pytest.mark.parametrize("model_type", ["albert", "deberta-v2"])
def test_the_check_passes_shared_layers_and_distances(launches, model_type):
    config, _ = model(model_type)
    comparison = Comparison(
        config, Tuning("fp16", xla=True, triton=90), Needs(True, None, False), 24
    )
    found = comparison.errors(Session(comparison.graph, CPU, rendezvous.join()))
    assert 0 < max(found.values()) < kernel_check.TOLERANCE / 10


@pytest.mark.parametrize(
    ("kernel", "wrong"),
    [
        ("attention.forward", {"REACH": 20}),
        ("attention.backward", {"RATE": 0.0}),
        ("norm.forward", {"SHIFT": False}),
        ("activation.backward", {"KIND": "relu"}),
    ],
)
def test_a_run_stops_if_a_kernel_is_wrong(launches, monkeypatch, kernel, wrong):
    call = launch.call

    def spoilt(given, *rest):
        constants = tuple((dict(given.constants) | wrong).items())
        return call(given._replace(constants=constants) if given.name == kernel else given, *rest)

    monkeypatch.setattr(launch, "call", spoilt)
    tuning = Tuning("fp16", xla=True, triton=90)
    plan = Comparison(comparisons.SMALL, tuning, Needs(True, None, False), 64).call().plan
    session = Session(tf.Graph(), CPU, rendezvous.join())
    with pytest.raises(TrainerError, match=r"card \(a card\).* differs by .*--kernels plain"):
        kernel_check.require(session, comparisons.SMALL, tuning, plan, 64)


@pytest.fixture
def cudnn(monkeypatch):
    """cuDNN needs a card. PyTorch's LSTM keeps its weights as cuDNN does, and stands in for it."""

    def states(x, params):
        lstm = torch.nn.LSTM(x.shape[2], 32)
        x, params = (torch.tensor(each, requires_grad=True) for each in (x, params))
        parts = params.split([each.numel() for each in lstm.parameters()])
        named = zip(lstm.named_parameters(), parts, strict=True)
        weights = {name: part.view(each.shape) for (name, each), part in named}
        return torch.func.functional_call(lstm, weights, x)[0], (x, params)

    def forward(*given):
        return states(*given)[0].detach().numpy()

    def backward(dy, *given):
        return [x.numpy() for x in torch.autograd.grad(*states(*given), torch.tensor(dy))]

    @custom_gradient
    def lstm(*given):
        def gradients(dy):
            found = tf.numpy_function(backward, [dy, *given], [tf.float32] * 2)
            return [tf.ensure_shape(d, x.shape) for d, x in zip(found, given, strict=True)]

        return tf.numpy_function(forward, given, tf.float32), gradients

    def op(**given):
        return types.SimpleNamespace(output=lstm(given["input"], given["params"]))

    monkeypatch.setattr(tf.raw_ops, "CudnnRNNV3", op)


@pytest.mark.parametrize("xla", [False, True])
def test_cudnns_weights_are_laid_out_as_pytorch_has_them(cudnn, xla):
    found = errors(Tuning(xla=xla, cudnn=True), Needs(False, None, True))
    assert len(found) == 6
    assert 0 < max(found.values()) < 1e-5


def test_a_tagger_is_one_program_with_one_launch_for_its_crf(small_inputs, tmp_path, launches):
    rows = runs.write_rows(tmp_path / "rows.jsonl", made_up.sentences(24, 0))
    given = {"model": str(small_inputs / "bert"), "train": str(rows), "task": "tag", "head": "crf"}
    given |= {"label_column": ["tags", "kinds"], "max_unknown": 1}
    (call,) = steps.Step.of(steps.job_for_gpu(**given)).calls(1)
    assert len(steps.programs([call])) == 1
    assert [each.name for each in call.plan.kernels.values() if "crf" in each.name] == ["crf.sums"]


@pytest.mark.parametrize(("task", "more"), [("tag", ("--freeze-layers", 1)), ("classify", ())])
def test_a_whole_run_and_its_predictions(launches, monkeypatch, tmp_path, task, more):
    single = [{"text": row["text"], "label": n % 3} for n, row in enumerate(runs.ROWS[:8])]
    data = made_up.sentences(8, 0) if task == "tag" else single
    rows = runs.write_rows(tmp_path / "rows.jsonl", data)
    model = runs.write_model(tmp_path / "bert", hidden=64)
    given = "--task", task, "--model", model, "--train", rows, "--dev-fraction", 0.25, *more
    given += "--max-steps", 2, "--log-every", 1, "--learning-rate", 1e-3, "--max-unknown", 1

    def outcome(name, *step):
        runs.here(*given, *step, "--output", tmp_path / name)
        output = tmp_path / f"{name}.jsonl"
        runs.here("predict", "--model", tmp_path / name, "--data", rows, *step, "--output", output)
        scores = re.findall(r"\d\.[\de-]+", str([line["scores"] for line in runs.lines(output)]))
        assert len(scores) >= 24
        return [*runs.losses(tmp_path / name), *map(float, scores)]

    expected, cpu, checked = outcome("plain"), start._cpu, []
    monkeypatch.setattr(start, "_cpu", lambda n: dataclasses.replace(cpu(n), capability=90))
    monkeypatch.setattr(choice, "is_fused", lambda *_: True)
    monkeypatch.setattr(kernel_check, "require", lambda *given: checked.append(given[4:]))
    np.testing.assert_allclose(outcome("kernels", "--xla"), expected, atol=1e-4)
    assert {"attention.backward", *["crf.best_path"] * (task == "tag")} <= launches.keys()
    assert [len(each) for each in checked] == [1, 0, 0]  # training, its evaluation, and predict
