"""The strongest peer: the best step that a PyTorch user could write by hand.

No padding, variable-length FlashAttention, compiled layers, fused AdamW, and one CUDA graph. It
repeats one typical batch, with the 7% of filler that a few fixed shapes would cost. On a CPU, which
only tests this file, attention is masked SDPA and nothing is compiled.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn import functional

Attend = Callable[[torch.Tensor, torch.Tensor, torch.Tensor], torch.Tensor]
_RATE = 0.1


class Layer(nn.Module):
    def __init__(self, hidden: int, inner: int, heads: int, attend: Attend) -> None:
        super().__init__()
        self.qkv, self.out = nn.Linear(hidden, 3 * hidden), nn.Linear(hidden, hidden)
        self.up, self.down = nn.Linear(hidden, inner), nn.Linear(inner, hidden)
        self.norm_1, self.norm_2 = nn.LayerNorm(hidden), nn.LayerNorm(hidden)
        self.heads, self.attend = heads, attend

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        context = self.attend(*self.qkv(x).view(len(x), 3, self.heads, -1).unbind(1))
        x = self.norm_1(x + functional.dropout(self.out(context.reshape(x.shape)), _RATE))
        return self.norm_2(x + functional.dropout(self.down(functional.gelu(self.up(x))), _RATE))


def step(run: dict[str, Any], labels: int, device: str) -> tuple[Callable[[], torch.Tensor], int]:
    """One training step, and its real tokens."""
    config, width, real = run["config"], run["width"], run["typical_lengths"]
    filler = min(-(-int(sum(real) * 1.07) // 8) * 8, len(real) * width) - sum(real)
    lengths = [n for n in (*real, *[width] * (filler // width), filler % width) if n]
    bounds = torch.tensor(np.cumsum([0, *lengths]), dtype=torch.int32, device=device)
    positions = torch.cat([torch.arange(n) for n in lengths]).to(device)
    ids, starts = torch.randint_like(positions, config["vocab_size"]), bounds[: len(real)].long()
    truth = (torch.rand(len(real), labels, device=device) < 0.1).float()

    def flash(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
        given = bounds, bounds, width, width, _RATE, False, False
        return torch.ops.aten._flash_attention_forward(q, k, v, *given)[0]

    def masked(*qkv: torch.Tensor) -> torch.Tensor:
        owners = (positions == 0).cumsum(0)
        q, k, v = (x.transpose(0, 1) for x in qkv)
        seen = owners == owners[:, None]
        return functional.scaled_dot_product_attention(q, k, v, seen, _RATE).transpose(0, 1)

    hidden, on_gpu = config["hidden_size"], device == "cuda"
    sizes = hidden, config["intermediate_size"], config["num_attention_heads"]
    attend = flash if on_gpu else masked
    layers = nn.Sequential(*(Layer(*sizes, attend) for _ in range(config["num_hidden_layers"])))
    words, places = nn.Embedding(config["vocab_size"], hidden), nn.Embedding(512, hidden)
    norm = nn.LayerNorm(hidden)
    head = nn.Sequential(nn.Linear(hidden, hidden), nn.Tanh(), nn.Linear(hidden, labels))
    model = nn.ModuleList([words, places, norm, layers, head]).to(device)
    optimiser = torch.optim.AdamW(model.parameters(), lr=5e-5, fused=True, capturable=on_gpu)

    def train() -> torch.Tensor:
        optimiser.zero_grad()
        with torch.autocast(device, torch.bfloat16, cache_enabled=False):
            x = norm(words.weight.index_select(0, ids) + places.weight.index_select(0, positions))
            logits = head(layers(functional.dropout(x, _RATE)).index_select(0, starts))
            loss = functional.binary_cross_entropy_with_logits(logits.float(), truth)
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=True)
        optimiser.step()
        return loss.detach()

    if on_gpu:
        for layer in layers:
            layer.compile(dynamic=False)
    return _as_cuda_graph(train) if on_gpu else train, sum(real)


def _as_cuda_graph(train: Callable[[], torch.Tensor]) -> Callable[[], torch.Tensor]:
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(3):
            train()
    torch.cuda.synchronize()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        loss = train()

    def replay() -> torch.Tensor:
        graph.replay()
        return loss

    return replay
