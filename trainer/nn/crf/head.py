"""The CRF over the words of a micro-batch, on the kernels where a run has them."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from trainer.machine.quiet import tf
from trainer.nn.batch import MicroBatch
from trainer.nn.blocks import Blocks
from trainer.nn.crf import fused
from trainer.nn.crf.chains import Chains, chains
from trainer.nn.crf.field import Crf


def over_words(
    net: Blocks, scores: Sequence[tf.Tensor], tag_counts: Sequence[int], device: str | None = None
) -> Crf:
    """`scores` are the emissions, transitions, starts and ends."""
    covered = net.tuning.triton and device is None and max(tag_counts) <= fused.MOST_TAGS
    within = net.inputs(fused.sentences) if covered else None
    emissions, transitions, starts, ends = scores
    return Crf(
        emissions, transitions, starts, ends, tag_counts, net.inputs(_chains), device, within
    )


def _chains(batch: MicroBatch) -> Chains:
    """Each word of filler is a sentence of its own."""
    counts = batch.words.counts
    if batch.shape:
        counts = np.pad(counts, (0, batch.shape.selected - int(counts.sum())), constant_values=1)
    return chains(counts, batch.xp)
