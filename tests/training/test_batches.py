"""No row is dropped or doubled, however a batch is cut."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from trainer.data.batches import BatchPlan, even_micro_batches, micro_batches, shard
from trainer.nn.arrays import bucket_cuts, padded_width

quick = settings(derandomize=True, database=None, deadline=None, max_examples=60)
lengths = st.lists(st.integers(2, 128), max_size=40).map(lambda values: np.array(values, np.int64))


@quick
@given(st.integers(1, 70), st.integers(1, 40), st.integers(0, 9))
def test_each_epoch_has_each_row_once(rows, batch_size, seed):
    plan = BatchPlan(rows, batch_size, seed)
    for epoch in range(2):
        steps = range(epoch * plan.steps_per_epoch + 1, (epoch + 1) * plan.steps_per_epoch + 1)
        assert sorted(np.concatenate([plan.rows(step) for step in steps])) == list(range(rows))


def test_the_order_follows_the_seed_and_the_epoch():
    orders = [tuple(BatchPlan(20, 20, seed).rows(step)) for seed in (1, 2) for step in (1, 2)]
    assert len(set(orders)) == 4
    assert tuple(BatchPlan(20, 20, 1).rows(2)) == orders[1]


@quick
@given(lengths, st.integers(1, 30))
def test_shards_are_whole_and_even(lengths, ranks):
    found = [shard(lengths, rank, ranks) for rank in range(ranks)]
    assert sorted(np.concatenate(found)) == list(range(len(lengths)))
    loads = [lengths[slots].sum() for slots in found]
    assert max(loads) - min(loads) <= lengths.max(initial=0)


@pytest.mark.parametrize("cut", [micro_batches, even_micro_batches])
@quick
@given(lengths, st.integers(1, 500), st.none() | st.integers(1, 5))
def test_micro_batches_are_whole_and_within_their_caps(cut, lengths, tokens, rows):
    found = cut(lengths, tokens, rows)
    assert sorted(np.concatenate(found)) == list(range(len(lengths)))
    for part in found:
        assert len(part) == 1 or lengths[part].sum() <= tokens
        assert len(part) <= (rows or len(lengths))


@quick
@given(st.lists(st.integers(2, 128), min_size=1, max_size=9), st.integers(1, 4))
def test_buckets_have_the_least_padded_work(values, buckets):
    ascending = np.sort(values)

    def work(cuts):
        groups = [group for group in np.split(ascending, cuts) if len(group)]
        widths = [padded_width(group[-1]) for group in groups]
        return sum(len(g) * width * (width + 64) for g, width in zip(groups, widths, strict=True))

    every_way = itertools.combinations_with_replacement(range(len(values) + 1), buckets - 1)
    assert work(bucket_cuts(ascending, buckets)) == min(work(list(cuts)) for cuts in every_way)
