"""ONNX Runtime on the CPU, with its telemetry off."""

from __future__ import annotations

import os
from pathlib import Path

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # It is read once, on import.

import onnxruntime


def session(model: bytes | Path, threads: int) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4  # Errors are raised anyway.
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
