"""A CRF's scans. One program takes one sentence of one head, with its K tags computed at BK.

SCORES is [words, heads, K], with starts and ends added in and each word's greatest at 0.
TRANSITIONS is [heads, K, K]. Sentence s has the words from BOUNDS[s, 0] to before BOUNDS[s, 1], and
nothing is written for a word that is in none.
"""

import triton
import triton.language as tl


@triton.jit
def sums(
    SCORES: tl.tensor, TRANSITIONS: tl.tensor, BOUNDS: tl.tensor,
    LOG_SCALES: tl.tensor, MARGINALS: tl.tensor, FACTORS: tl.tensor,
    HEADS: tl.constexpr, K: tl.constexpr, BK: tl.constexpr,
) -> None:  # fmt: skip
    """The forward-backward algorithm, on probabilities that are scaled at each word.

    FACTORS is [words, heads, 2, K]. The chance of the move from tag i to tag j into a word is the
    first at i, times the move's weight, times the second at j. A first word has none.
    """
    sentence, head, k = tl.program_id(0), tl.program_id(1), tl.arange(0, BK)
    first, end, real = tl.load(BOUNDS + 2 * sentence), tl.load(BOUNDS + 2 * sentence + 1), k < K
    square, both = k[:, None] * K + k[None, :], real[:, None] & real[None, :]
    moves = tl.exp(tl.load(TRANSITIONS + head * K * K + square, both, -1e30))
    SCORES, MARGINALS = SCORES + head * K + k, MARGINALS + head * K + k
    prior = tl.full([BK], 1, tl.float32)
    for t in range(first, end):
        alpha = prior * tl.exp(tl.load(SCORES + t * HEADS * K, real, -1e30))
        total = tl.sum(alpha)
        alpha /= total
        if LOG_SCALES is not None:
            tl.store(LOG_SCALES + t * HEADS + head, tl.log(total))
        tl.store(MARGINALS + t * HEADS * K, alpha, real)
        prior = tl.sum(alpha[:, None] * moves, 0)
    tl.debug_barrier()
    beta = tl.full([BK], 1, tl.float32)
    for back in range(1, end - first):
        at = (end - back) * HEADS * K
        ahead = beta * tl.exp(tl.load(SCORES + at, real, -1e30))
        ahead /= tl.max(ahead)
        before = tl.load(MARGINALS + at - HEADS * K, real, 0)
        beta = tl.sum(moves * ahead[None, :], 1)
        scale = 1 / tl.sum(before * beta)
        beta *= scale
        if FACTORS is not None:
            tl.store(FACTORS + 2 * (at + head * K) + k, before * scale, real)
            tl.store(FACTORS + 2 * (at + head * K) + K + k, ahead, real)
        tl.debug_barrier()
        tl.store(MARGINALS + at - HEADS * K, before * beta, real)


@triton.jit
def best_path(
    SCORES: tl.tensor, TRANSITIONS: tl.tensor, BOUNDS: tl.tensor,
    PATH: tl.tensor, BEST: tl.tensor,
    HEADS: tl.constexpr, K: tl.constexpr, BK: tl.constexpr,
) -> None:  # fmt: skip
    """Viterbi. BEST is room for the score of the best path to each word and tag."""
    sentence, head, k = tl.program_id(0), tl.program_id(1), tl.arange(0, BK)
    first, end, real = tl.load(BOUNDS + 2 * sentence), tl.load(BOUNDS + 2 * sentence + 1), k < K
    TRANSITIONS += head * K * K + k * K
    both = real[:, None] & real[None, :]
    moves = tl.load(TRANSITIONS[:, None] + k[None, :], both, float("-inf"))
    SCORES, BEST = SCORES + head * K + k, BEST + head * K + k
    arrivals = tl.zeros([BK], tl.float32)
    for t in range(first, end):
        best = arrivals + tl.load(SCORES + t * HEADS * K, real, float("-inf"))
        tl.store(BEST + t * HEADS * K, best, real)
        arrivals = tl.max(best[:, None] + moves, 0)
    tl.debug_barrier()
    onward = tl.zeros([BK], tl.float32)
    for back in range(end - first):
        t = end - 1 - back
        tag = tl.argmax(tl.load(BEST + t * HEADS * K, real, float("-inf")) + onward, 0)
        tag = tl.minimum(tag, K - 1)  # Scores that are not numbers have no greatest.
        tl.store(PATH + t * HEADS + head, tag)
        onward = tl.load(TRANSITIONS + tag, real, 0)
