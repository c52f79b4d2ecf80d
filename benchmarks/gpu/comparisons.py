"""The run-time check of the kernels, for models that between them use every kind of kernel."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from trainer.models.bert import Bert
from trainer.models.modernbert import ModernBert
from trainer.nn.architecture import Architecture
from trainer.nn.kernel_check import Comparison, Needs
from trainer.nn.tuning import Tuning

BASE = Bert(64, 768, 2, 12, 3072)
SMALL = Bert(64, 64, 2, 2, 128)
_MODERN = ModernBert(64, 768, 2, 12, 1152, ("full_attention", "sliding_attention"))
MODELS: dict[str, tuple[Architecture, str]] = {
    "BERT-base": (BASE, "bf16"),
    "BERT-base in fp16": (BASE, "fp16"),
    "BERT-large": (Bert(64, 1024, 2, 16, 4096), "bf16"),
    "MiniLM": (Bert(64, 384, 2, 12, 1536), "bf16"),
    "heads of 80, SiLU": (Bert(64, 1280, 2, 16, 1280, hidden_act="silu"), "bf16"),
    "heads of 128, GELU by tanh": (Bert(64, 256, 2, 2, 1024, hidden_act="gelu_new"), "bf16"),
    "ModernBERT-base": (_MODERN, "bf16"),
    "ModernBERT with dropout and biases": (
        replace(_MODERN.with_dropout(0.1), norm_bias=True, attention_bias=True, mlp_bias=True),
        "bf16",
    ),
}
SMALL_BATCHES = ["BERT-base", "heads of 128, GELU by tanh"]
_LAYERS = Needs(True, None, False)
CRFS = [(1, 13), (2, 50), (5, 110)]  # heads and tags


def every(training: Iterable[bool], triton: int = 90, crfs: bool = True) -> dict[str, Comparison]:
    found = {}
    for length in (512 if each else None for each in training):
        mode = "training" if length else "prediction"
        for name, (config, precision) in MODELS.items():
            tuning = Tuning(precision, xla=True, triton=triton)
            found[f"{name}, {mode}"] = Comparison(config, tuning, _LAYERS, length)
        for name in SMALL_BATCHES * bool(length):
            tuning = Tuning("bf16", xla=True, triton=triton, token_block=32)
            found[f"{name}, small batches"] = Comparison(MODELS[name][0], tuning, _LAYERS, length)
        for crf in CRFS * crfs:
            tuning, needs = Tuning(xla=True, triton=triton), Needs(False, crf, False)
            found[f"CRF of {crf}, {mode}"] = Comparison(BASE, tuning, needs, length)
    return found
