"""The replay's peers: transformers on the same rows grouped by length, and pytorch-crf.

As in `benchmarks/peer.py`, attention is SDPA and AdamW is fused. They need nothing from the hub,
and their batches are on the device before the clock starts.
"""

from __future__ import annotations

import io
import json
import sys
import time
import zipfile
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
Pass = Callable[[], torch.Tensor]  # It returns something that the device computes last.


def with_transformers(run: dict[str, Any], arrays: Any, kind: str) -> tuple[Pass, int]:
    """One pass over the batches, and its tokens. For CUDA graphs, widths are multiples of 8."""
    import transformers

    is_training, batches = run["kind"] == "training", []
    for number in range(run["peer_batches"]):
        ids, mask, labels = (
            torch.from_numpy(arrays[f"peer_{number}_{key}"]).to(DEVICE)
            for key in ("input_ids", "attention_mask", "labels")
        )
        more = -ids.shape[1] % 8 if kind == "graphs" else 0
        ids, mask = (torch.nn.functional.pad(x, (0, more)) for x in (ids, mask))
        batches.append({"input_ids": ids, "attention_mask": mask, "labels": labels})
    config = transformers.BertConfig(
        **run["config"],
        num_labels=labels.shape[1],
        problem_type="multi_label_classification",
        attn_implementation="sdpa",
    )
    model = transformers.BertForSequenceClassification(config).to(DEVICE)
    model = model.train() if is_training else model.eval().bfloat16()
    optimiser = torch.optim.AdamW(model.parameters(), lr=5e-5, fused=True)
    forward: Any = model
    if kind != "eager":  # On a CPU, only the wiring is tested.
        mode = "reduce-overhead" if kind == "graphs" else "default"
        options = {"mode": mode} if DEVICE == "cuda" else {"backend": "eager"}
        forward = torch.compile(model, dynamic=True, **options)

    def train() -> torch.Tensor:
        for batch in batches:
            torch.compiler.cudagraph_mark_step_begin()
            with torch.autocast(DEVICE, torch.bfloat16):
                loss = forward(**batch).loss
            loss.backward()
            norm = torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=True)
            optimiser.step()
            optimiser.zero_grad()
        return norm

    @torch.no_grad()
    def predict() -> torch.Tensor:
        for batch in batches:
            torch.compiler.cudagraph_mark_step_begin()
            total = forward(batch["input_ids"], batch["attention_mask"]).logits.sum()
        return total

    tokens = sum(int(batch["attention_mask"].sum()) for batch in batches)
    return train if is_training else predict, tokens


def with_pytorch_crf(run: dict[str, Any]) -> list[Pass]:
    """The loss with its gradients, and decoding. It needs a layer for each head."""
    from torchcrf import CRF

    lengths, tags = torch.tensor(run["lengths"]), run["tags"]
    mask = (torch.arange(int(lengths.max()))[:, None] < lengths).to(DEVICE)
    layers = [CRF(tags).to(DEVICE) for _ in range(run["heads"])]
    scores = torch.randn(*mask.shape, tags, device=DEVICE, requires_grad=True)
    truth = torch.randint(tags, mask.shape, device=DEVICE)

    def loss() -> torch.Tensor:
        total = torch.stack([layer(scores, truth, mask) for layer in layers]).sum()
        return torch.autograd.grad(total, [scores, *(x.transitions for x in layers)])[0].sum()

    @torch.no_grad()
    def decode() -> torch.Tensor:
        return torch.tensor(sum(len(layer.decode(scores, mask)) for layer in layers))

    return [loss, decode]


def seconds(work: Pass, passes: int, rounds: int) -> list[float]:
    """Of one pass, in each round."""

    def timed(passes: int) -> float:
        began = time.perf_counter()
        *_, last = (work() for _ in range(passes))
        if not np.isfinite(last.item()):  # Only here does the host wait for the device.
            sys.exit("its result is not finite")
        return (time.perf_counter() - began) / passes

    return [timed(passes) for _ in range(rounds)]


def warm_up(*works: Pass) -> None:
    """Three passes, which CUDA graphs need. Then it waits for its turn to be timed."""
    for work in works:
        seconds(work, 3, 1)
    print("ready", flush=True)
    input()


def figures(bundle: str, name: str, kind: str, passes: int, rounds: int) -> list[float]:
    """Tokens a second in each round. For the CRF, the seconds of its loss and of its decoding."""
    with zipfile.ZipFile(bundle) as files:
        run = json.loads(files.read(f"{name}/run.json"))
        arrays = np.load(io.BytesIO(files.read(f"{name}/arrays.npz")))
    torch.set_float32_matmul_precision("high")
    if kind == "crf":
        warm_up(*(works := with_pytorch_crf(run)))
        return [float(np.median(seconds(work, 1, rounds))) for work in works]
    if kind == "expert":
        import expert

        work, tokens = expert.step(run, arrays["peer_0_labels"].shape[1], DEVICE)
        passes *= run["peer_batches"]
    else:
        work, tokens = with_transformers(run, arrays, kind)
    warm_up(work)
    return [tokens / each for each in seconds(work, passes, rounds)]


if __name__ == "__main__":
    bundle, name, kind, passes, rounds = sys.argv[1:]
    print(json.dumps(figures(bundle, name, kind, int(passes), int(rounds))))
