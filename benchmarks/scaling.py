"""Projects BERT-base's training speed on many H100s, at 32 rows each. It measures nothing itself.

    python -m benchmarks.host --cases classify --json host.json
    python -m benchmarks.scaling host.json

It combines one H100's measured step, the host's measured cost, and the bytes of the gradients.
Links run at their nominal speed, and a step takes as long as the slower of its GPU and its host.
"""

from __future__ import annotations

import argparse
import json
from pathlib import Path

from benchmarks.host import ROWS_A_GPU
from trainer.models import pretrained
from trainer.training.low_rank import is_factored

MODEL = "google-bert/bert-base-uncased"
STEP = ROWS_A_GPU / 7607  # seconds, as `make gpu-bundle` measured them
BACKWARD = STEP * (1 - 0.23) * 2 / 3  # Its profile gives the update 23%.
BUCKETS = 4  # Each leaves as soon as the backward pass has yielded it.
# Assumed, and not measured:
LATENCY = 2e-4  # of a collective, with Horovod's cycle
PASSES, MEMORY_SPEED = 10, 3.35e12  # over the matrices that --gradient-rank factors; bytes a second
LINKS = [  # GPUs, and the bytes a second that pass through a ring of them
    (8, "NVLink (300 GB/s)", 300e9),
    (8, "PCIe 4 (32 GB/s)", 32e9),
    (64, "eight 200 Gb/s links a machine", 200e9),
    (64, "one 100 Gb/s link a machine", 12.5e9),
    (64, "one 25 Gb/s link a machine", 3.125e9),
    (256, "eight 200 Gb/s links a machine", 200e9),
    (256, "one 100 Gb/s link a machine", 12.5e9),
]


def allreduce(numbers: float, gpus: int, speed: float) -> float:
    """The seconds for so many in fp32."""
    return LATENCY + 4 * numbers * 2 * (gpus - 1) / gpus / speed


def whole_step(dense: int, words: int, gpus: int, speed: float) -> float:
    """The word rows follow the last bucket."""
    done = 0.0
    for bucket in range(1, BUCKETS + 1):
        done = max(done, BACKWARD * bucket / BUCKETS) + allreduce(dense / BUCKETS, gpus, speed)
    return STEP - BACKWARD + done + allreduce(words, gpus, speed)


def low_rank_step(sent: int, factored: int, gpus: int, speed: float) -> float:
    """Two collectives in a row, which overlap nothing. The word rows go beside the first."""
    return STEP + PASSES * 4 * factored / MEMORY_SPEED + 2 * allreduce(sent / 2, gpus, speed)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("host", type=Path, help="what benchmarks.host wrote")
    parser.add_argument("--gradient-rank", type=int, default=16)
    given, config = parser.parse_args(), pretrained.describe(MODEL).config
    host, rank = json.loads(given.host.read_text())["classify"], given.gradient_rank
    every, table = sum(weight.size for weight in config.weights()), config.word_embeddings
    matrices = [
        weight for weight in config.weights() if is_factored(weight, rank) and weight != table
    ]
    factored = sum(weight.size for weight in matrices)
    sent = every - table.size - factored + rank * sum(sum(weight.shape) for weight in matrices)

    size = f"{4e-6 * sent:.1f} MB, and the word rows"
    print(f"One GPU's step takes {1000 * STEP:.1f} ms. Rank {rank} sums {size}.\n")
    print(f"| GPUs and link | Host | MB | Step | Efficiency | With rank {rank} | Efficiency |")
    print("|---" * 7 + "|")
    for gpus, link, speed in LINKS:
        own = host[str(gpus)]
        dense, words = every - table.size, own["word_rows"] * table.shape[1]
        cells = [f"{gpus}, {link}", f"{own['ms']:.1f} ms", f"{4e-6 * (dense + words):.0f}"]
        steps = (
            whole_step(dense, words, gpus, speed),
            low_rank_step(sent + words, factored, gpus, speed),
        )
        for seconds in (max(step, own["ms"] / 1000) for step in steps):
            cells += [f"{1000 * seconds:.1f} ms", f"{STEP / seconds:.0%}"]
        print("|", " | ".join(cells), "|")


if __name__ == "__main__":
    main()
