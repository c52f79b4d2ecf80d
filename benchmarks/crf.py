"""The CRF beside pytorch-crf, on the CPU: `python -m benchmarks.crf`. Run it on a quiet machine."""

from __future__ import annotations

import argparse
import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from statistics import median
from typing import Any

import numpy as np
import torch
import torchcrf

from trainer.distributed import rendezvous
from trainer.distributed.session import Session
from trainer.machine import hardware
from trainer.machine.device import Device
from trainer.machine.quiet import tf
from trainer.nn.crf.chains import Chains, chains
from trainer.nn.crf.field import Crf
from trainer.tasks.tag import schemes

TAGS, LENGTH, BATCH = 110, 256, 32


@dataclass(frozen=True)
class Side:
    train: Callable[[], Any]  # returns the summed loss
    decode: Callable[[], Any]  # returns [heads, batch, length] tags
    ops: tuple[str, ...] = ()  # in the graph of each


def ours(scores: list[np.ndarray], tags: np.ndarray, threads: int) -> Side:
    """In the trainer's own session. Working out the index arrays is part of the time."""
    heads, lengths = tags.shape[1], np.full(BATCH, LENGTH)
    with tf.Graph().as_default() as graph:
        slots = [
            tf.compat.v1.placeholder(each.dtype, [None] * each.ndim) for each in chains(lengths)
        ]
        given = [tf.compat.v1.placeholder(tf.float32, [None, heads, TAGS])]
        given += [tf.compat.v1.placeholder(tf.float32, each.shape) for each in scores[1:]]
        gold = tf.compat.v1.placeholder(tf.int64, [None, heads])
        emissions, transitions, starts, ends = given
        crf = Crf(emissions, transitions, starts, ends, [TAGS] * heads, Chains(*slots))
        loss = tf.reduce_sum(crf.loss(gold))
        gradients = tf.gradients(loss, given)
        path = crf.decode([schemes.allowed(list(map(str, range(TAGS))), None)] * heads)
    session = Session(graph, Device("cpu", "", threads), rendezvous.join())

    def run(fetches: Any) -> Any:
        feed = zip([*given, gold, *slots], [*scores, tags, *chains(lengths)], strict=True)
        return session.run("the CRF", fetches, dict(feed))

    return Side(
        lambda: run([loss, gradients])[0],
        lambda: run(path).T.reshape(heads, BATCH, LENGTH),
        (_op_count([loss, *gradients]), _op_count([path])),
    )


def peer(scores: list[np.ndarray], tags: np.ndarray) -> Side:
    """One layer for each head, each given its input by time step, which it is quickest on."""

    def by_step(words: np.ndarray) -> torch.Tensor:
        return torch.tensor(words.reshape(BATCH, LENGTH, *words.shape[1:])).transpose(0, 1)

    heads = []
    for head in range(tags.shape[1]):
        layer = torchcrf.CRF(TAGS)
        weights = (layer.transitions, layer.start_transitions, layer.end_transitions)
        for weight, values in zip(weights, scores[1:], strict=True):
            weight.data = torch.tensor(values[head])
        emissions = by_step(scores[0][:, head]).contiguous().requires_grad_()
        heads.append((layer, emissions, by_step(tags[:, head]).contiguous()))
    mask = torch.ones(LENGTH, BATCH, dtype=torch.bool)

    def train() -> float:
        total = 0.0
        for layer, emissions, gold in heads:
            loss = -layer(emissions, gold, mask)
            torch.autograd.grad(loss, [emissions, *layer.parameters()])
            total += loss.item()
        return total

    def decode() -> Any:
        with torch.inference_mode():
            return [layer.decode(emissions, mask) for layer, emissions, _ in heads]

    return Side(train, decode)


def row(heads: int, rounds: int, threads: int) -> str:
    random, words = np.random.default_rng(0), BATCH * LENGTH
    shapes = [(words, heads, TAGS), (heads, TAGS, TAGS), (heads, TAGS), (heads, TAGS)]
    scores = [random.standard_normal(shape, np.float32) for shape in shapes]
    tags = random.integers(TAGS, size=(words, heads))
    we, they = ours(scores, tags, threads), peer(scores, tags)
    # This warms both up, too. In fp32 a near tie may fall either way.
    np.testing.assert_allclose(we.train(), they.train(), rtol=1e-5)
    np.testing.assert_array_less(np.mean(we.decode() != they.decode()), 1e-3)
    cells = [str(heads)]
    for pair in ((we.train, they.train), (we.decode, they.decode)):
        times = [[_milliseconds(work) for work in pair] for _ in range(rounds)]
        mine, theirs = map(median, zip(*times, strict=True))
        cells += [f"{mine:,.0f}", f"{theirs:,.0f}", f"{theirs / mine:.1f}"]
    return f"| {' | '.join([*cells, *we.ops])} |"


def _op_count(fetches: list[tf.Tensor]) -> str:
    """The ops that these need, and in brackets those of them that run for each word's step."""
    whole, names = fetches[0].graph.as_graph_def(), [each.op.name for each in fetches]
    needed = tf.compat.v1.graph_util.extract_sub_graph(whole, names).node
    ops = [node.name for node in needed if node.op not in ("Const", "Placeholder")]
    return f"{len(ops)} ({sum('/while' in name for name in ops)})"


def _milliseconds(work: Callable[[], Any]) -> float:
    began = time.perf_counter()
    work()
    return 1000 * (time.perf_counter() - began)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.crf", description=__doc__)
    parser.add_argument("--heads", default=range(1, 6), nargs="+", type=int, help="a row for each")
    parser.add_argument("--rounds", default=3, type=int, help="of which the median counts")
    chosen, threads = parser.parse_args(), hardware.usable_cores()
    os.environ.update(TF_NUM_INTRAOP_THREADS=str(threads), TF_NUM_INTEROP_THREADS="1")
    torch.set_num_threads(threads)
    tf.compat.v1.disable_control_flow_v2()  # As in training.
    print(f"{TAGS} tags, {LENGTH} words, batch {BATCH}; {threads} threads, in milliseconds\n")
    print("| Heads | Loss and gradient | Peer | Ratio | Decoding | Peer | Ratio", end="")
    print(" | Ops, loss and gradient | Ops, decoding |\n" + "|---" * 9 + "|")
    for heads in chosen.heads:
        print(row(heads, chosen.rounds, threads), flush=True)


if __name__ == "__main__":
    main()
