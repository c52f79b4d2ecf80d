"""Bias, dropout, residual and layer norm in one pass. Rows are H wide, and computed at BH."""

import triton
import triton.language as tl


@triton.jit
def vector(VECTORS: tl.tensor, SITE: tl.tensor, which: tl.constexpr) -> tl.tensor:
    """Where the bias (1), the gain (2) or the shift (3) begins."""
    return VECTORS + tl.multiple_of(tl.load(SITE + which), 16)


@triton.jit
def _dropped(
    x: tl.tensor, PICKS: tl.tensor, MASKS: tl.tensor, rows: tl.tensor, c: tl.tensor,
    H: tl.constexpr, RATE: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    kept = tl.load(MASKS + tl.load(PICKS + rows)[:, None] * H + c, c < H, 0)
    return tl.where(kept != 0, x * (1 / (1 - RATE)), 0.0)


@triton.jit
def forward(
    X: tl.tensor, RESIDUAL: tl.tensor, VECTORS: tl.tensor,
    SITE: tl.tensor, PICKS: tl.tensor, MASKS: tl.tensor,
    Y: tl.tensor, SUM: tl.tensor, NORMAL: tl.tensor, SCALE: tl.tensor,
    H: tl.constexpr, BH: tl.constexpr, RATE: tl.constexpr, EPSILON: tl.constexpr,
    BIAS: tl.constexpr, SHIFT: tl.constexpr, BM: tl.constexpr,
) -> None:  # fmt: skip
    """SUM = dropout(X + bias) + RESIDUAL, and Y = LayerNorm(SUM). PICKS is [sites, tokens]."""
    rows, c = tl.program_id(0) * BM + tl.arange(0, BM), tl.arange(0, BH)[None, :]
    at, real = rows[:, None] * H + c, c < H
    x = tl.load(X + at, real, 0).to(tl.float32)
    if BIAS:
        x += tl.load(vector(VECTORS, SITE, 1) + c, real, 0)
    if RATE > 0:
        x = _dropped(x, PICKS + tl.load(SITE) * tl.num_programs(0) * BM, MASKS, rows, c, H, RATE)
    x += tl.load(RESIDUAL + at, real, 0).to(tl.float32)
    if SUM is not None:
        tl.store(SUM + at, x, real)
    x = tl.where(real, x - (tl.sum(x, 1) / H)[:, None], 0.0)
    scale = tl.rsqrt(tl.sum(x * x, 1) / H + EPSILON)
    x *= scale[:, None]
    y = x * tl.load(vector(VECTORS, SITE, 2) + c, real, 0)
    if SHIFT:
        y += tl.load(vector(VECTORS, SITE, 3) + c, real, 0)
    tl.store(Y + at, y, real)
    if NORMAL is not None:
        tl.store(NORMAL + at, x, real)
        tl.store(SCALE + rows, scale)


@triton.jit
def backward(
    DY: tl.tensor, DY_SKIP: tl.tensor, D_SUM: tl.tensor, NORMAL: tl.tensor, SCALE: tl.tensor,
    VECTORS: tl.tensor, SITE: tl.tensor, PICKS: tl.tensor, MASKS: tl.tensor,
    DX: tl.tensor, D_RESIDUAL: tl.tensor, D_VECTORS: tl.tensor,
    H: tl.constexpr, BH: tl.constexpr, RATE: tl.constexpr, BM: tl.constexpr, ROWS: tl.constexpr,
) -> None:  # fmt: skip
    """Y's gradient is DY + DY_SKIP. D_VECTORS is [programs, 3 * H], still to be summed."""
    lanes = tl.arange(0, BH)
    c = lanes[None, :]
    real = c < H
    gain = tl.load(vector(VECTORS, SITE, 2) + c, real, 0)
    if RATE > 0:
        PICKS += tl.load(SITE) * tl.num_programs(0) * ROWS
    d_bias = tl.zeros([BM, BH], tl.float32)
    d_gain, d_shift = tl.zeros([BM, BH], tl.float32), tl.zeros([BM, BH], tl.float32)
    for start in range(0, ROWS, BM):
        rows = tl.program_id(0) * ROWS + start + tl.arange(0, BM)
        at = rows[:, None] * H + c
        dy = tl.load(DY + at, real, 0).to(tl.float32)
        if DY_SKIP is not None:
            dy += tl.load(DY_SKIP + at, real, 0).to(tl.float32)
        normal = tl.load(NORMAL + at, real, 0).to(tl.float32)
        pull = dy * gain
        along = (tl.sum(pull * normal, 1) / H)[:, None]
        dx = pull - (tl.sum(pull, 1) / H)[:, None] - normal * along
        dx *= tl.load(SCALE + rows)[:, None]
        if D_SUM is not None:
            dx += tl.load(D_SUM + at, real, 0)
        if D_RESIDUAL is not None:
            tl.store(D_RESIDUAL + at, dx, real)
        if RATE > 0:
            dx = _dropped(dx, PICKS, MASKS, rows, c, H, RATE)
        if DX is not None:
            tl.store(DX + at, dx, real)
        d_bias, d_gain, d_shift = d_bias + dx, d_gain + dy * normal, d_shift + dy
    if D_VECTORS is not None:
        sums = D_VECTORS + tl.program_id(0) * (3 * H) + lanes
        tl.store(sums, tl.sum(d_bias, 0), lanes < H)
        tl.store(sums + H, tl.sum(d_gain, 0), lanes < H)
        tl.store(sums + 2 * H, tl.sum(d_shift, 0), lanes < H)
