"""The replay's peer: transformers on PyTorch, on the same rows grouped by length.

As in `benchmarks/peer.py`, attention is SDPA and AdamW is fused. It needs nothing from the hub,
and its batches are on the device before the clock starts.
"""

from __future__ import annotations

import io
import json
import sys
import time
import zipfile

import numpy as np
import torch
import transformers


def tokens_per_second(bundle: str, name: str, kind: str, passes: int, rounds: int) -> list[float]:
    with zipfile.ZipFile(bundle) as files:
        run = json.loads(files.read(f"{name}/run.json"))
        arrays = dict(np.load(io.BytesIO(files.read(f"{name}/peer.npz"))))
    device = "cuda" if torch.cuda.is_available() else "cpu"
    torch.set_float32_matmul_precision("high")
    batches = [
        {
            key: torch.from_numpy(arrays[f"{number}_{key}"]).to(device)
            for key in ("input_ids", "attention_mask", "labels")
        }
        for number in range(len(arrays) // 3)
    ]
    config = transformers.BertConfig(
        **run["config"],
        num_labels=batches[0]["labels"].shape[1],
        problem_type="multi_label_classification",
        attn_implementation="sdpa",
    )
    model = transformers.BertForSequenceClassification(config).to(device).train()
    optimiser = torch.optim.AdamW(model.parameters(), lr=5e-5, fused=True)
    forward = torch.compile(model, dynamic=True) if kind == "compiled" else model

    def train(passes: int) -> float:
        began = time.perf_counter()
        for batch in batches * passes:
            with torch.autocast(device, torch.bfloat16):
                loss = forward(**batch).loss
            loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=True)
            optimiser.step()
            optimiser.zero_grad()
        if not np.isfinite(loss.item()):  # Only here does the host wait for the device.
            sys.exit("the loss is not finite")
        return time.perf_counter() - began

    train(2)
    tokens = passes * sum(int(batch["attention_mask"].sum()) for batch in batches)
    return [tokens / train(passes) for _ in range(rounds)]


if __name__ == "__main__":
    bundle, name, kind, passes, rounds = sys.argv[1:]
    print(json.dumps(tokens_per_second(bundle, name, kind, int(passes), int(rounds))))
