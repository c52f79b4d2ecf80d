"""What a bf16 residual stream costs, on a CPU: `python -m benchmarks.residual DATA`.

With the Triton kernels, an encoder whose layers end with a norm passes bf16 from one to the next.
Here those outputs and their gradients are rounded alike, beside ordinary mixed precision. DATA
holds Banking77.
"""

from __future__ import annotations

import argparse
import contextlib
import json
import statistics
import tempfile
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

from benchmarks.defaults import few_rows
from trainer import console
from trainer.cli import embed, train
from trainer.machine.quiet import tf
from trainer.nn.fused import FusedEncoder

TRAINED = "sentence-transformers/all-MiniLM-L6-v2"
EMBEDDED = ("google-bert/bert-base-uncased", "FacebookAI/roberta-base")
STREAMS = ("fp32", "bf16")


def with_stream(stream: str) -> contextlib.AbstractContextManager[Any]:
    norm = FusedEncoder.norm

    def rounded(self: FusedEncoder, *given: Any, residual: tf.Tensor | None = None) -> tf.Tensor:
        y = norm(self, *given, residual=residual)  # type: ignore[misc]
        return y if residual is None else tf.cast(tf.cast(y, tf.bfloat16), tf.float32)

    return mock.patch.object(FusedEncoder, "norm", rounded if stream == "bf16" else norm)


def scores(source: Path, folder: Path, stream: str, seed: int, flags: list[str]) -> Any:
    rows, test = few_rows(source, folder, seed)
    given = [f"--model={TRAINED}", f"--train={rows}", f"--test={test}", "--dev-fraction=0"]
    run = folder / f"{stream}-{seed}"
    with with_stream(stream):
        train.run([*given, f"--seed={seed}", "--precision=bf16", f"--output={run}", *flags])
    return json.loads((run / "summary.json").read_text())["test"]


def errors(model: str, rows: Path, flags: list[str]) -> list[float]:
    """For each stream, how far the mean vectors in bf16 are from those in fp32."""

    def vectors(precision: str, stream: str) -> np.ndarray:
        output = rows.with_suffix(".npy")
        given = [f"--model={model}", f"--data={rows}", f"--output={output}", "--overwrite"]
        with with_stream(stream):
            embed.run([*given, "--pooling=mean", f"--precision={precision}", *flags])
        return np.load(output)

    exact = vectors("fp32", "fp32")
    spread = np.linalg.norm(exact - exact.mean(axis=0))
    return [float(np.linalg.norm(vectors("bf16", each) - exact) / spread) for each in STREAMS]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("data", type=Path)
    given, flags = parser.parse_known_args()
    source, flags = given.data / "banking77/train.csv", ["--device=cpu", "--kernels=fused", *flags]
    with tempfile.TemporaryDirectory() as name, console.redirected(lambda line: None):
        for stream in STREAMS:
            found = [scores(source, Path(name), stream, seed, flags) for seed in range(3)]
            for metric in ("accuracy", "loss"):
                each = ", ".join(f"{test[metric]:.5f}" for test in found)
                mean = statistics.mean(test[metric] for test in found)
                print(f"{TRAINED}, {stream} stream, {metric}: {mean:.4f} ({each})")
        for model in EMBEDDED:
            pairs = zip(STREAMS, errors(model, Path(name, "few-0.jsonl"), flags), strict=True)
            print(model, *(f"{error:.2%} with the {stream} stream;" for stream, error in pairs))


if __name__ == "__main__":
    main()
