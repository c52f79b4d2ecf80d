"""The search on the device, against brute force."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.special import logsumexp

from trainer.distributed import rendezvous
from trainer.distributed.session import Session
from trainer.machine.device import Device
from trainer.machine.quiet import tf
from trainer.tasks.retrieval import nearest
from trainer.tasks.retrieval.nearest import Ranking

SIMILARITIES = {
    "cosine": lambda a, b: 1 - cdist(a, b, "cosine"),
    "dot": lambda a, b: a @ b.T,
    "euclidean": lambda a, b: -cdist(a, b),
    "manhattan": lambda a, b: -cdist(a, b, "cityblock"),
}


@pytest.fixture
def session():
    return Session(tf.Graph(), Device("cpu", "made up", 1), rendezvous.join())


@pytest.mark.parametrize("depth", [5, 60])
@pytest.mark.parametrize("similarity", SIMILARITIES)
def test_it_equals_brute_force(session, monkeypatch, similarity, depth):
    monkeypatch.setattr(nearest, "CELLS_AT_ONCE", 200)
    monkeypatch.setattr(nearest, "PASSAGES_AT_ONCE", 16)
    random = np.random.default_rng(0)
    queries, passages = (random.normal(size=(n, 6)).astype(np.float32) for n in (30, 50))
    excluded = np.nonzero(random.random((30, 50)) < 0.1)
    found = nearest.Nearest(queries, depth, session, similarity, excluded, scale=3)
    for part in np.split(passages, [2, 40]):
        found.add(part)

    every = np.full((30, 60), -np.inf)
    every[:, :50] = SIMILARITIES[similarity](queries, passages)
    np.testing.assert_allclose(found.excluded_scores, every[excluded], atol=1e-5)
    every[excluded] = -np.inf
    best = np.argsort(-every)[:, :depth]
    scores = np.take_along_axis(every, best, 1)
    np.testing.assert_allclose(found.scores, scores, atol=1e-5)
    np.testing.assert_array_equal(found.places, np.where(np.isfinite(scores), best, -1))
    np.testing.assert_allclose(found.log_sums, logsumexp(3 * every, 1), atol=1e-4)


def test_a_tie_goes_to_the_earlier_passage(session):
    found = nearest.Nearest(np.ones((1, 4), np.float32), 3, session)
    for count in (2, 9):
        found.add(np.ones((count, 4), np.float32))
    assert found.places.tolist() == [[0, 1, 2]]


@pytest.mark.parametrize("value", [1.0, 0.0, np.nan])
def test_a_model_with_one_vector_for_all_finds_nothing(session, value):
    ranking = Ranking(np.full((3, 4), value, np.float32), np.arange(3), np.arange(3), 20.0, session)
    ranking.add(np.full((20, 4), value, np.float32))
    assert (ranking.result()[:, 1] > 10).all()
