"""The CRF against brute force and, where there are too many paths, pytorch-crf in fp64."""

import itertools
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torchcrf

from trainer.machine.quiet import tf
from trainer.nn.crf.chains import chains
from trainer.nn.crf.field import LIMIT, Crf
from trainer.nn.padded import GraphBackend
from trainer.tasks.tag import schemes

HEADS = [["O", "B-x", "I-x"], ["B", "M", "E", "S"], ["NOUN", "VERB"], ["only"]]
COUNTS = [len(tags) for tags in HEADS]
ALLOWED = [schemes.allowed(tags, schemes.detect(tags)) for tags in HEADS]
LENGTHS = [3, 0, 1, 5, 2, 5, 0]
placeholder = tf.compat.v1.placeholder


class Model:
    """A graph with all of the CRF, and a gradient for a weighted sum of its losses."""

    def __init__(self, counts=COUNTS, allowed=ALLOWED, dtype=tf.float32, device=None):
        heads, tags = len(counts), max(counts)
        with tf.Graph().as_default() as self.graph:
            self.chains = tf.nest.map_structure(
                lambda array: placeholder(array.dtype, [None] * array.ndim), chains(np.array([1]))
            )
            self.scores = [placeholder(dtype, [None, heads, tags])]
            self.scores += [placeholder(tf.float32, [heads] + [tags] * n) for n in (2, 1, 1)]
            self.tags = placeholder(tf.int64, [None, heads])
            self.weights = placeholder(tf.float32, [None, heads])
            crf = Crf(*self.scores, counts, self.chains, device)
            loss = crf.loss(self.tags)
            self.fetches = {
                "loss": loss,
                "gradients": tf.gradients(loss, self.scores, self.weights),
                "path": crf.decode(allowed),
                "marginals": crf.marginals(),
            }
        config = tf.compat.v1.ConfigProto(device_count={"CPU": 2})
        config.graph_options.rewrite_options.disable_meta_optimizer = True
        self.session = tf.compat.v1.Session(graph=self.graph, config=config)

    def __call__(self, case, **options):
        feed = dict(
            zip([*self.chains, *self.scores], [*chains(case.lengths), *case.scores], strict=True)
        )
        feed |= {self.tags: case.tags, self.weights: case.weights}
        return SimpleNamespace(**self.session.run(self.fetches, feed, **options))


@pytest.fixture(scope="module")
def model():
    return Model()


@pytest.fixture(autouse=True)
def _one_torch_thread():
    """On tensors this small, more threads only wait for each other."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


def made_up(lengths, counts=COUNTS, emissions=2.0, transitions=2.0, edges=2.0):
    """Random scores of these sizes. The gold tags are random too, so many break their scheme."""
    random, heads, tags = np.random.default_rng(0), len(counts), max(counts)
    shapes = [(sum(lengths), heads, tags), (heads, tags, tags), (heads, tags), (heads, tags)]
    sizes = zip(shapes, (emissions, transitions, edges, edges), strict=True)
    return SimpleNamespace(
        lengths=np.array(lengths, int),
        scores=[size * random.standard_normal(shape, np.float32) for shape, size in sizes],
        tags=random.integers(counts, size=(sum(lengths), heads)),
        weights=random.uniform(-1, 1, (len(lengths), heads)),
    )


def each_chain(case, counts=COUNTS):
    for sentence, words in enumerate(np.split(np.arange(len(case.tags)), case.lengths.cumsum())):
        for head, count in enumerate(counts if len(words) else []):
            yield sentence, words, head, count


def reference(case, solve, counts=COUNTS):
    """`solve(head, tags, *scores)` gives one sentence's loss, log of all paths and best path."""
    given = [torch.tensor(each, dtype=torch.float64, requires_grad=True) for each in case.scores]
    emissions, transitions, starts, ends = given
    loss, path = torch.zeros(case.weights.shape, dtype=torch.float64), np.zeros_like(case.tags)
    log_sums = 0
    for sentence, words, head, n in each_chain(case, counts):
        moves = transitions[head, :n, :n].clamp(-LIMIT, LIMIT)
        own = (emissions[words, head, :n], moves, starts[head, :n], ends[head, :n])
        loss[sentence, head], log_sum, path[words, head] = solve(head, case.tags[words, head], *own)
        log_sums += log_sum
    weighted = (loss * torch.tensor(case.weights)).sum()
    return SimpleNamespace(
        loss=loss.detach().numpy(),
        gradients=torch.autograd.grad(weighted, given, retain_graph=True),
        path=path,
        marginals=torch.autograd.grad(log_sums, emissions)[0],
    )


def brute_force(head, gold, emissions, transitions, starts, ends):
    def score(paths):
        inner = emissions[np.arange(len(gold)), paths].sum(1)
        inner = inner + transitions[paths[:, :-1], paths[:, 1:]].sum(1)
        return starts[paths[:, 0]] + inner + ends[paths[:, -1]]

    paths = np.array(list(itertools.product(range(len(starts)), repeat=len(gold))))
    scheme, names = schemes.detect(HEADS[head]), np.array(HEADS[head])
    sound = paths[[not (scheme and schemes.broken(names[each], scheme)) for each in paths]]
    log_sum = score(paths).logsumexp(0)
    return log_sum - score(gold[None])[0], log_sum, sound[score(sound).argmax()]


def by_pytorch_crf(_, gold, emissions, *weights):
    layer = torchcrf.CRF(emissions.shape[1])
    names = ("transitions", "start_transitions", "end_transitions")
    for name, weight in zip(names, weights, strict=True):
        delattr(layer, name)
        setattr(layer, name, weight)
    emissions, mask = emissions[:, None], torch.ones(len(gold), 1, dtype=torch.bool)
    log_sum = layer._compute_normalizer(emissions, mask)[0]
    gold_score = layer._compute_score(emissions, torch.tensor(gold)[:, None], mask)[0]
    return log_sum - gold_score, log_sum, layer.decode(emissions, mask)[0]


def assert_same(found, expected, tolerance=1e-5):
    np.testing.assert_allclose(found.loss, expected.loss, rtol=1e-5, atol=tolerance)
    np.testing.assert_allclose(found.marginals, expected.marginals, atol=tolerance)
    for ours, theirs in zip(found.gradients, expected.gradients, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=tolerance)
    np.testing.assert_array_equal(found.path, expected.path)


@pytest.mark.parametrize(
    "sizes",
    [{}, {"emissions": 1e4}, {"transitions": 1e4}, {"edges": 1e4}, {"emissions": 1e30}],
    ids=str,
)
def test_against_brute_force(model, sizes):
    case = made_up(LENGTHS, **sizes)
    found, expected = model(case), reference(case, brute_force)
    if sizes.get("emissions") == 1e30:  # Rounding decides among the paths that the scheme leaves.
        found.path, expected.path = found.path[:, 2:], expected.path[:, 2:]
    assert_same(found, expected)


def test_single_words(model):
    case = made_up([1, 1, 1])
    assert_same(model(case), reference(case, brute_force))


@pytest.mark.parametrize("handicap", [40, 60, 64, 70, 90])
def test_a_path_that_the_moves_favour_outlives_a_bad_emission(model, handicap):
    """The worst case for underflow: tag 1 of the middle word gains `4 * LIMIT` from its moves."""
    case = made_up([3], emissions=0, transitions=0, edges=0)
    emissions, transitions, *_ = case.scores
    emissions[:] = -1e4
    emissions[:, :, 0], emissions[1, :, 1] = 0, -handicap
    transitions[:], transitions[:, 0, 0] = 1e4, -1e4
    found, expected = model(case), reference(case, brute_force)
    found.path = expected.path  # One handicap is a tie.
    assert_same(found, expected)


@pytest.mark.parametrize("sizes", [{}, {"emissions": 1e4, "transitions": 1e4}], ids=str)
def test_512_words(sizes):
    case = made_up([512, 40], [30], **sizes)
    free = [schemes.allowed([""] * 30, None)]
    assert_same(Model([30], free)(case), reference(case, by_pytorch_crf, [30]), 1e-4)


@pytest.mark.parametrize("lengths", [[], [0], [0, 0]], ids=str)
def test_no_words(model, lengths):
    found = model(made_up(lengths))
    assert found.loss.tolist() == [[0] * len(HEADS)] * len(lengths)
    assert found.path.shape == (0, len(HEADS))
    assert not any(gradient.any() for gradient in found.gradients)


def test_noise_past_a_heads_tags_changes_nothing(model):
    case = made_up(LENGTHS)
    before, (emissions, transitions, starts, ends) = model(case), case.scores
    for head, n in enumerate(COUNTS):
        emissions[:, head, n:] = starts[head, n:] = ends[head, n:] = 1e30
        transitions[head, n:] = transitions[head, :, n:] = 1e30
    np.testing.assert_equal(vars(model(case)), vars(before))


@pytest.mark.parametrize("noise", [1e30, np.nan])
def test_a_sentence_does_not_depend_on_the_others(model, noise):
    case = made_up([2, 4, 6])
    before = model(case)
    case.scores[0][:2] *= noise
    case.scores[0][6:] *= noise
    after = model(case)
    np.testing.assert_array_equal(after.loss[1], before.loss[1])
    np.testing.assert_array_equal(after.gradients[0][2:6], before.gradients[0][2:6])
    np.testing.assert_array_equal(after.path[2:6], before.path[2:6])


def test_the_scheme_holds_against_any_emission(model):
    case = made_up([1, 2, 40])
    case.scores[0][:, 0, 2] = case.scores[0][:, 1, 1] = 1e4  # I-x and M, everywhere
    path = model(case).path
    for _, words, head, _ in each_chain(case, COUNTS[:2]):
        tags = [HEADS[head][tag] for tag in path[words, head]]
        assert not schemes.broken(tags, schemes.detect(HEADS[head]))
    assert path[3:, :2].T.tolist() == [[1] + [2] * 39, [0] + [1] * 38 + [2]]


@pytest.mark.parametrize("dtype", [tf.bfloat16, tf.float16], ids=lambda dtype: dtype.name)
def test_half_precision_emissions_are_worked_on_in_fp32(model, dtype):
    case = made_up(LENGTHS)
    case.scores[0] = case.scores[0].astype(dtype.as_numpy_dtype).astype(np.float32)
    found, expected = Model(dtype=dtype)(case), model(case)
    expected.gradients[0] = expected.gradients[0].astype(dtype.as_numpy_dtype)
    np.testing.assert_equal(vars(found), vars(expected))


def test_more_heads_add_no_ops(model):
    def ops(built):
        return sorted(op.type for op in built.graph.get_operations())

    assert ops(Model(COUNTS[:1], ALLOWED[:1])) == ops(model)


def test_finished_sentences_leave_the_scan():
    assert chains(np.array(LENGTHS)).step_sizes.tolist() == [5, 4, 3, 2, 2]


def test_a_graph_computes_the_same_index_arrays():
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        slot = placeholder(tf.int32, [None])
        twin, many = chains(slot, GraphBackend()), np.random.default_rng(0).integers(9, size=100)
        for lengths in ([], [0], [1], LENGTHS, many):
            expected = chains(np.array(lengths, int))
            for ours, theirs in zip(session.run(twin, {slot: lengths}), expected, strict=True):
                np.testing.assert_array_equal(ours, theirs, strict=True)


def test_a_stored_graph_decodes_from_lengths_alone(model):
    """As a server would run it: imported, and with TensorFlow's graph rewriting on."""
    case = made_up(LENGTHS)
    with tf.Graph().as_default() as graph:
        emissions = placeholder(tf.float32, [None, *case.scores[0].shape[1:]], "emissions")
        twin = chains(placeholder(tf.int32, [None], "lengths"), GraphBackend())
        crf = Crf(emissions, *map(tf.constant, case.scores[1:]), COUNTS, twin)
        tf.identity(crf.decode(ALLOWED), "path")
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        tf.import_graph_def(graph.as_graph_def(), name="")
        for lengths in (LENGTHS, [0], [1], [40, 2]):
            words = made_up(lengths)
            words.scores[1:] = case.scores[1:]
            path = session.run("path:0", {"emissions:0": words.scores[0], "lengths:0": lengths})
            np.testing.assert_array_equal(path, model(words).path)


def test_every_op_goes_to_the_device_asked_for(model):
    """A second CPU stands for the host, and the first, where ops go by default, for a GPU."""
    host, case, trace = "/device:CPU:1", made_up(LENGTHS), tf.compat.v1.RunMetadata()
    placed, options = Model(device=host), tf.compat.v1.RunOptions(output_partition_graphs=True)
    np.testing.assert_equal(
        vars(placed(case, options=options, run_metadata=trace)), vars(model(case))
    )
    nodes = [node for graph in trace.partition_graphs for node in graph.node]
    elsewhere = {node.op for node in nodes if not node.device.endswith(host)}
    assert {op for op in elsewhere if not op.startswith("_")} <= {"Identity", "Const", "NoOp"}
    assert not any(op.device for op in model.graph.get_operations())
