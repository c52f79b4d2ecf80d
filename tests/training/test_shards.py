"""What a rank builds alone equals its part of a global batch that is built whole."""

import dataclasses
from types import SimpleNamespace

import numpy as np
import pytest

from tests.task_rows import flags_for
from trainer.cli import train
from trainer.data.batches import shard
from trainer.distributed import rendezvous
from trainer.machine.device import Device
from trainer.tasks import registry
from trainer.tasks.base import BatchLossTask, Task
from trainer.training import batch_words
from trainer.training.batching import Batching
from trainer.training.preparation import prepare


@pytest.fixture(scope="module", params=registry.BUILT_IN)
def job(request, small_inputs, tmp_path_factory):
    flags = flags_for(request.param, tmp_path_factory.mktemp("shards"))
    flags += ["--model", small_inputs / "bert", "--batch-size", 10]
    chosen = train.resolve(list(map(str, flags)))
    return prepare(chosen, rendezvous.join(), Device("cpu", "made up", 1))


@pytest.mark.parametrize("ranks", [1, 3, 17])
def test_shards_make_up_the_global_batch(job, ranks):
    rows, seed = job.plan.rows(job.plan.steps_per_epoch + 1), job.settings.optimiser.seed
    whole, seen = job.task.examples(job.training_splits["train"], rows, seed, 1), []
    for rank in range(ranks):
        one = Batching(dataclasses.replace(job, ranks=SimpleNamespace(rank=rank, size=ranks)))
        batch = one.global_batch(job.plan.steps_per_epoch + 1)
        assert batch.terms == whole.count
        np.testing.assert_array_equal(batch.lengths, whole.tokens.row_lengths)
        for part in one.micro_batches(batch.shard(slots)) if len(slots := one.slots(batch)) else ():
            expected = whole.micro_batch(part.slots)
            np.testing.assert_equal(*(dataclasses.asdict(x.tokens) for x in (part, expected)))
            np.testing.assert_equal(part.targets, expected.targets)
            seen += part.slots.tolist()
    assert sorted(seen) == list(range(len(whole.tokens)))


def test_a_task_that_knows_no_short_cut_gets_the_same_count(job):
    given = job.training_splits["train"], job.plan.rows(1), 7, 2
    assert Task.count(job.task, *given) == job.task.global_batch(*given).terms > 0


@pytest.mark.parametrize("kind", ["small batch", "large batch", "large batch of large data"])
def test_the_exchanged_words_are_the_batchs_and_the_usual_ones(job, monkeypatch, kind):
    if kind != "small batch":
        monkeypatch.setattr(batch_words, "FEW_TOKENS", 0)
    if kind == "large batch of large data":
        monkeypatch.setattr(batch_words, "MOST_INDEXED_TOKENS", 0)
        monkeypatch.setattr(batch_words, "ALL_FROM", 0)
    split, words, steps = job.training_splits["train"], job.words, job.plan.steps_per_epoch
    counts = np.bincount(split.flat("id", np.arange(len(split))))
    usual = np.flatnonzero(counts >= 1.5 * steps) if kind == "large batch" else []
    if job.task.USES_ALL_WORDS or kind == "large batch of large data":
        usual = words.ids
    found = batch_words.BatchWords(job)
    for rows in (job.plan.rows(1), job.plan.rows(2)[:1]):
        expected = {*usual, *job.examples(rows, 0).tokens.ids}
        if isinstance(job.task, BatchLossTask):  # It encodes only one of two equal passages.
            expected |= {*split.flat("id", rows)}
        assert words.ids[found(rows)].tolist() == sorted(expected)


def test_many_ranks_get_even_loads_from_uneven_rows():
    lengths = np.random.default_rng(0).lognormal(3.5, 0.8, 32 * 250).clip(3, 512).astype(int)
    loads = [lengths[shard(lengths, rank, 250)].sum() for rank in range(250)]
    assert sum(loads) == lengths.sum()
    assert max(loads) < 1.02 * np.mean(loads)
