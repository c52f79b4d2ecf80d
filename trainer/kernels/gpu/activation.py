"""Bias and activation in one pass, to rows that are N wide.

If GATED, the input is twice as wide, and its right half multiplies the activation of its left.
"""

import triton
import triton.language as tl

from trainer.kernels.gpu.norm import vector

LOG2_E = tl.constexpr(1.4426950408889634)


@triton.jit
def _gate(x: tl.tensor, KIND: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """Each activation is x times some gate. This is that gate, and its slope."""
    if KIND == "gelu":  # From one exponential: Abramowitz and Stegun 26.2.17.
        slope = tl.exp2(x * x * (-0.5 * LOG2_E)) * 0.3989422804014327
        t = 1 / (1 + 0.2316419 * tl.abs(x))
        series = 1.781477937 + t * (-1.821255978 + t * 1.330274429)
        tail = slope * t * (0.319381530 + t * (-0.356563782 + t * series))
        gate = tl.where(x > 0, 1 - tail, tail)
    elif KIND == "relu":
        gate, slope = tl.where(x > 0, 1.0, 0.0), tl.zeros_like(x)
    elif KIND == "silu":
        gate = tl.sigmoid(x)
        slope = gate * (1 - gate)
    else:  # GELU by tanh, of which (1 + tanh(u)) / 2 is the sigmoid of 2u.
        gate = tl.sigmoid(1.5957691216057308 * (x + 0.044715 * x * x * x))
        slope = gate * (1 - gate) * 1.5957691216057308 * (1 + 0.134145 * x * x)
    return gate, slope


@triton.jit
def _bias(VECTORS: tl.tensor, SITE: tl.tensor, c: tl.tensor) -> tl.tensor:
    return 0.0 if VECTORS is None else tl.load(vector(VECTORS, SITE, 1) + c)


@triton.jit
def forward(
    X: tl.tensor, VECTORS: tl.tensor, SITE: tl.tensor, Y: tl.tensor,
    N: tl.constexpr, KIND: tl.constexpr, GATED: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr,
) -> None:  # fmt: skip
    c = tl.program_id(0) * BN + tl.arange(0, BN)[None, :]
    rows = (tl.program_id(1) * BM + tl.arange(0, BM))[:, None]
    at = X + rows * (2 * N if GATED else N) + c
    x = tl.load(at).to(tl.float32) + _bias(VECTORS, SITE, c)
    y = x * _gate(x, KIND)[0]
    if GATED:
        y *= tl.load(at + N).to(tl.float32) + _bias(VECTORS, SITE, c + N)
    tl.store(Y + rows * N + c, y)


@triton.jit
def backward(
    DY: tl.tensor, X: tl.tensor, VECTORS: tl.tensor, SITE: tl.tensor,
    DX: tl.tensor, D_BIAS: tl.tensor,
    N: tl.constexpr, KIND: tl.constexpr, GATED: tl.constexpr,
    BM: tl.constexpr, BN: tl.constexpr, ROWS: tl.constexpr,
) -> None:  # fmt: skip
    """D_BIAS has a row for each ROWS tokens, still to be summed."""
    WIDE: tl.constexpr = 2 * N if GATED else N
    lanes = tl.program_id(0) * BN + tl.arange(0, BN)
    c = lanes[None, :]
    bias = _bias(VECTORS, SITE, c)
    d_left, d_right = tl.zeros([BM, BN], tl.float32), tl.zeros([BM, BN], tl.float32)
    for start in range(0, ROWS, BM):
        rows = (tl.program_id(1) * ROWS + start + tl.arange(0, BM))[:, None]
        at = rows * WIDE + c
        x = tl.load(X + at).to(tl.float32) + bias
        dy = tl.load(DY + rows * N + c).to(tl.float32)
        gate, slope = _gate(x, KIND)
        if GATED:
            tl.store(DX + at + N, dy * x * gate)
            d_right += dy * x * gate
            dy *= tl.load(X + at + N).to(tl.float32) + _bias(VECTORS, SITE, c + N)
        dx = dy * (gate + x * slope)
        tl.store(DX + at, dx)
        d_left += dx
    if D_BIAS is not None:
        tl.store(D_BIAS + tl.program_id(1) * WIDE + lanes, tl.sum(d_left, 0))
        if GATED:
            tl.store(D_BIAS + tl.program_id(1) * WIDE + N + lanes, tl.sum(d_right, 0))
