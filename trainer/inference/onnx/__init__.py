"""The trainer's graphs in ONNX, for `export --format onnx` and `--precision int8`.

A graph is translated op by op, so an architecture or a head needs no second version.
"""

from __future__ import annotations

from trainer.machine import packages

MOST_BYTES = 2**31 - 2**24  # of weights in one file: a protocol buffer's limit, less the graph


def require(flag: str) -> None:
    """Call this before importing the other modules here."""
    packages.require(flag, "onnx", "onnx", "onnxruntime")
