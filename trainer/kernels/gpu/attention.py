"""Ragged self-attention, after FlashAttention-2 (Dao 2023).

Token t attends to the tokens from FIRST[t] to before END[t] that are at most REACH away, so a block
of queries may span sequences. Heads are D wide, and are computed at BD, the next power of two.
"""

import triton
import triton.language as tl

LOG2_E = tl.constexpr(1.4426950408889634)


@triton.jit
def _load(at: tl.tensor, D: tl.constexpr, BD: tl.constexpr) -> tl.tensor:
    return tl.load(at) if D == BD else tl.load(at, tl.arange(0, BD)[None, :] < D, 0)


@triton.jit
def _store(at: tl.tensor, x: tl.tensor, D: tl.constexpr, BD: tl.constexpr) -> None:
    tl.store(at, x, None if D == BD else tl.arange(0, BD)[None, :] < D)


@triton.jit
def _ranges(
    FIRST: tl.tensor, END: tl.tensor, rows: tl.tensor, REACH: tl.constexpr
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """Each query's sequence begins at the first of these, and its keys lie between the others."""
    origin, end = tl.load(FIRST + rows), tl.load(END + rows)
    first = origin
    if REACH is not None:
        first, end = tl.maximum(first, rows - REACH), tl.minimum(end, rows + REACH + 1)
    return origin[:, None], first[:, None], end[:, None]


@triton.jit
def _kept(
    BITS: tl.tensor, picks: tl.tensor, offsets: tl.tensor, columns: tl.tensor,
    WIDTH: tl.constexpr, BLOCK: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """BITS[mask, 64 + n] holds that mask's 32 bits from position n on."""
    words = BITS + picks * (WIDTH + 128) + tl.minimum(tl.maximum(offsets, -64), WIDTH) + 64
    bits = tl.load(words)
    if BLOCK > 32:
        bits = tl.where(columns < 32, bits, tl.load(words + 32))
    return (bits & (1 << (columns & 31))) != 0


@triton.jit
def forward(
    QKV: tl.tensor, FIRST: tl.tensor, END: tl.tensor,
    SITE: tl.tensor, PICKS: tl.tensor, BITS: tl.tensor,
    OUT: tl.tensor, LSE: tl.tensor,
    HEADS: tl.constexpr, D: tl.constexpr, BD: tl.constexpr, REACH: tl.constexpr,
    WIDTH: tl.constexpr, RATE: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr,
) -> None:  # fmt: skip
    """PICKS is [layers, heads, tokens]. LSE is [heads, tokens]: each softmax's log-sum, base 2."""
    H: tl.constexpr = HEADS * D
    head, tokens = tl.program_id(0), tl.num_programs(1) * BM
    rows, n = tl.program_id(1) * BM + tl.arange(0, BM), tl.arange(0, BN)
    d = head * D + tl.arange(0, BD)[None, :]
    origin, first, end = _ranges(FIRST, END, rows, REACH)
    if RATE > 0:
        picks = tl.load(PICKS + (tl.load(SITE) * HEADS + head) * tokens + rows)[:, None]
    q = _load(QKV + rows[:, None] * (3 * H) + d, D, BD)
    top, total = tl.full([BM], -1e30, tl.float32), tl.zeros([BM], tl.float32)
    out = tl.zeros([BM, BD], tl.float32)
    for start in range(tl.min(first), tl.max(end), BN):
        columns = start + n
        at = QKV + tl.minimum(columns, tokens - 1)[:, None] * (3 * H) + d
        scores = tl.dot(q, tl.trans(_load(at + H, D, BD))) * (LOG2_E * D**-0.5)
        scores = tl.where((columns[None, :] >= first) & (columns[None, :] < end), scores, -1e30)
        new_top = tl.maximum(top, tl.max(scores, 1))
        p, shrink = tl.exp2(scores - new_top[:, None]), tl.exp2(top - new_top)
        top, total = new_top, total * shrink + tl.sum(p, 1)
        if RATE > 0:
            p = tl.where(_kept(BITS, picks, start - origin, n[None, :], WIDTH, BN), p, 0.0)
        out = tl.dot(p.to(q.dtype), _load(at + 2 * H, D, BD), out * shrink[:, None])
    _store(OUT + rows[:, None] * H + d, out * (1 / (total * (1 - RATE)))[:, None], D, BD)
    if LSE is not None:
        tl.store(LSE + head * tokens + rows, top + tl.log2(total))


@triton.jit
def delta(
    OUT: tl.tensor, D_OUT: tl.tensor, DELTA: tl.tensor,
    HEADS: tl.constexpr, D: tl.constexpr, BD: tl.constexpr, BM: tl.constexpr,
) -> None:  # fmt: skip
    """[heads, tokens] the product of each output with its gradient."""
    head, rows = tl.program_id(0), tl.program_id(1) * BM + tl.arange(0, BM)
    at = rows[:, None] * (HEADS * D) + head * D + tl.arange(0, BD)[None, :]
    product = _load(OUT + at, D, BD).to(tl.float32) * _load(D_OUT + at, D, BD).to(tl.float32)
    tl.store(DELTA + head * tl.num_programs(1) * BM + rows, tl.sum(product, 1))


@triton.jit
def backward(
    QKV: tl.tensor, FIRST: tl.tensor, END: tl.tensor,
    SITE: tl.tensor, PICKS: tl.tensor, BITS: tl.tensor,
    D_OUT: tl.tensor, LSE: tl.tensor, DELTA: tl.tensor,
    D_QKV: tl.tensor, D_BIAS: tl.tensor,
    HEADS: tl.constexpr, D: tl.constexpr, BD: tl.constexpr, REACH: tl.constexpr,
    WIDTH: tl.constexpr, RATE: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr,
) -> None:  # fmt: skip
    """Who sees whom is symmetric, so a block serves once as keys and once as queries.

    D_BIAS is [blocks, 3 * hidden]: each block's column sums of D_QKV.
    """
    H: tl.constexpr = HEADS * D
    head, block, tokens = tl.program_id(0), tl.program_id(1), tl.num_programs(1) * BM
    m, n, d = tl.arange(0, BM), tl.arange(0, BN), head * D + tl.arange(0, BD)[None, :]
    rows = block * BM + m
    origin, first, end = _ranges(FIRST, END, rows, REACH)
    low, high, mine = tl.min(first), tl.max(end), rows[:, None] * (3 * H) + d
    LSE, DELTA = LSE + head * tokens, DELTA + head * tokens
    if RATE > 0:
        PICKS += (tl.load(SITE) * HEADS + head) * tokens

    k, v = _load(QKV + mine + H, D, BD), _load(QKV + mine + 2 * H, D, BD)
    dk, dv = tl.zeros([BM, BD], tl.float32), tl.zeros([BM, BD], tl.float32)
    for start in range(low, high, BN):
        columns = tl.minimum(start + n, tokens - 1)
        q = _load(QKV + columns[:, None] * (3 * H) + d, D, BD)
        dy = _load(D_OUT + columns[:, None] * H + d, D, BD)
        p = tl.exp2(tl.dot(k, tl.trans(q)) * (LOG2_E * D**-0.5) - tl.load(LSE + columns)[None, :])
        p = tl.where((start + n[None, :] >= first) & (start + n[None, :] < end), p, 0.0)
        kept = p
        if RATE > 0:
            picks = tl.load(PICKS + columns)[None, :]
            offsets = block * BM - tl.load(FIRST + columns)[None, :]
            kept = tl.where(_kept(BITS, picks, offsets, m[:, None], WIDTH, BM), p / (1 - RATE), 0.0)
        dv = tl.dot(kept.to(q.dtype), dy, dv)
        ds = kept * tl.dot(v, tl.trans(dy)) - p * tl.load(DELTA + columns)[None, :]
        dk = tl.dot(ds.to(q.dtype), q, dk)
    _store(D_QKV + mine + H, dk * D**-0.5, D, BD)
    _store(D_QKV + mine + 2 * H, dv, D, BD)
    if D_BIAS is not None:  # The softmax cancels the key's bias.
        D_BIAS += block * (3 * H)
        _store(D_BIAS + d + H, tl.zeros([1, BD], tl.float32), D, BD)
        _store(D_BIAS + d + 2 * H, tl.sum(dv, 0)[None, :], D, BD)

    my_q, my_dy = _load(QKV + mine, D, BD), _load(D_OUT + rows[:, None] * H + d, D, BD)
    lse, my_delta = tl.load(LSE + rows)[:, None], tl.load(DELTA + rows)[:, None]
    if RATE > 0:
        my_picks = tl.load(PICKS + rows)[:, None]
    dq = tl.zeros([BM, BD], tl.float32)
    for start in range(low, high, BN):
        at = QKV + tl.minimum(start + n, tokens - 1)[:, None] * (3 * H) + d
        keys = _load(at + H, D, BD)
        p = tl.exp2(tl.dot(my_q, tl.trans(keys)) * (LOG2_E * D**-0.5) - lse)
        p = tl.where((start + n[None, :] >= first) & (start + n[None, :] < end), p, 0.0)
        dp = tl.dot(my_dy, tl.trans(_load(at + 2 * H, D, BD)))
        if RATE > 0:
            keep = _kept(BITS, my_picks, start - origin, n[None, :], WIDTH, BN)
            dp = tl.where(keep, dp * (1 / (1 - RATE)), 0.0)
        dq = tl.dot((p * (dp - my_delta)).to(keys.dtype), keys, dq)
    _store(D_QKV + mine, dq * D**-0.5, D, BD)
    if D_BIAS is not None:
        _store(D_BIAS + d, tl.sum(dq, 0)[None, :] * D**-0.5, D, BD)


@triton.jit
def rotate(
    QKV: tl.tensor, COS: tl.tensor, SIN: tl.tensor, OUT: tl.tensor,
    HEADS: tl.constexpr, D: tl.constexpr, BD: tl.constexpr, SIGN: tl.constexpr, BM: tl.constexpr,
) -> None:  # fmt: skip
    """Rotary positions. COS and SIN are [tokens, D / 2]. With a SIGN of -1 it is the gradient."""
    H: tl.constexpr = HEADS * D
    N: tl.constexpr = D // 2
    BN: tl.constexpr = BD // 2
    rows, n = (tl.program_id(1) * BM + tl.arange(0, BM))[:, None], tl.arange(0, BN)[None, :]
    cos, sin = _load(COS + rows * N + n, N, BN), _load(SIN + rows * N + n, N, BN) * SIGN
    for part in tl.static_range(3):
        at = rows * (3 * H) + part * H + tl.program_id(0) * D + n
        a, b = _load(QKV + at, N, BN).to(tl.float32), _load(QKV + at + N, N, BN).to(tl.float32)
        if part < 2:
            a, b = a * cos - b * sin, b * cos + a * sin
        _store(OUT + at, a, N, BN)
        _store(OUT + at + N, b, N, BN)
