"""The index arrays through which the encoder sees unpadded tokens. NumPy only.

They are worked out here, a step ahead, because integer arithmetic in the graph would make a GPU
wait for its host. Each public array becomes a placeholder of the same name (`inputs.py`).
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from trainer.models.config import BertConfig
from trainer.nn.tuning import Tuning
from trainer.text.tokens import Tokens, Words, spans, starts

MASK_BITS = 10
MASKS = 2**MASK_BITS  # Dropout masks drawn for each step. Number MASKS drops everything.
_MASKED = np.float32(-1e9)
SAMPLE = Tokens(np.zeros(2, np.int64), np.zeros(2, np.int64), np.array([2]), np.array([1]))
_NO_WORDS = Words(np.zeros(0, np.int64), np.zeros(0, np.int64), np.zeros((0, 0), np.int64))


@dataclass(frozen=True)
class _Padded:
    """Some sequences as a rectangle."""

    tokens: np.ndarray  # [sequences, width] the token in each cell; padding repeats the last
    real: np.ndarray  # [sequences, width]

    @property
    def mask(self) -> np.ndarray:
        return np.where(self.real, np.float32(0), _MASKED)


class Layout:
    """One piece of a batch. `slots` are its rows' places in the global batch.

    Filler sequences may follow the real ones, to round the token count for XLA or to give a rank
    with no rows something to compute. They belong to no row, so their gradient is zero.
    """

    def __init__(
        self, tokens: Tokens, slots: np.ndarray, config: BertConfig, tuning: Tuning
    ) -> None:
        self._config, self._tuning = config, tuning
        self._tokens, self._slots = tokens, slots.astype(np.int64)
        self._words = tokens.words or _NO_WORDS
        real = tokens.lengths.astype(np.int64)
        self._lengths = np.concatenate([real, _filler(real, tuning.xla)])
        self._heads = np.arange(config.num_attention_heads)
        extra = (0, self._lengths.sum() - real.sum())
        self.ids = np.pad(tokens.ids.astype(np.int64), extra)
        self.types = np.minimum(np.pad(tokens.types, extra), config.type_vocab_size - 1, dtype="i8")
        self.positions = spans(np.zeros_like(self._lengths), self._lengths)
        self.firsts = starts(self._lengths)  # [sequences] each [CLS]

    # Pooling. Filler is counted into one extra row, which the heads cut off.

    @cached_property
    def sequence_rows(self) -> np.ndarray:
        rows = np.repeat(np.arange(len(self._tokens)), self._tokens.windows)
        return np.pad(rows, (0, len(self._lengths) - len(rows)), constant_values=len(self._tokens))

    @property
    def token_rows(self) -> np.ndarray:
        return np.repeat(self.sequence_rows, self._lengths)

    @property
    def row_windows(self) -> np.ndarray:
        return self._tokens.windows.astype(np.float32)[:, None]

    @property
    def row_lengths(self) -> np.ndarray:
        return self._tokens.row_lengths.astype(np.float32)[:, None]

    # The tokens that have a target of their own.

    @cached_property
    def marked(self) -> np.ndarray:
        targets = self._tokens.targets
        return np.flatnonzero([] if targets is None else targets >= 0)

    @property
    def marks(self) -> np.ndarray:
        targets = self._tokens.targets
        return self.marked if targets is None else targets[self.marked].astype(np.int64)

    # The words of tagged rows. A row's words are one sentence, however many windows it has.

    @cached_property
    def word_tokens(self) -> np.ndarray:
        """[words] the token at which each is read."""
        firsts = starts(self._tokens.row_lengths)[: len(self._words.counts)]
        return np.repeat(firsts, self._words.counts) + self._words.places

    @property
    def word_types(self) -> np.ndarray:
        return self.types[self.word_tokens]

    @property
    def word_features(self) -> np.ndarray:
        """[features, words]"""
        return self._words.features.T

    @property
    def word_chains(self) -> list[np.ndarray]:
        from trainer.nn.crf.chains import chains  # That module needs TensorFlow.

        return chains(self._words.counts)

    @property
    def word_scans(self) -> list[np.ndarray]:
        """As `scans`, with a filler sentence of one word at the end, so that it is never empty."""
        counts = np.append(self._words.counts, 1)
        firsts, last = starts(counts), np.maximum(counts - 1, 0)
        steps = np.minimum(np.arange(counts.max())[:, None], last)
        return [firsts + steps, firsts + last - steps]

    @property
    def from_word_scans(self) -> list[np.ndarray]:
        return _scan_cells(np.append(self._words.counts, 1))

    @property
    def word_steps(self) -> np.ndarray:
        return np.array(self._words.counts.max(initial=1))

    # All sequences as one rectangle.

    @cached_property
    def _grid(self) -> _Padded:
        return self._padded(np.arange(len(self._lengths)))

    @property
    def grid(self) -> np.ndarray:
        return self._grid.tokens

    @property
    def grid_mask(self) -> np.ndarray:
        """[sequences, 1, width] to add to attention scores."""
        return self._grid.mask[:, None, :]

    @property
    def from_grid(self) -> np.ndarray:
        """[tokens] each token's cell."""
        return np.flatnonzero(self._grid.real)

    @property
    def scans(self) -> list[np.ndarray]:
        """[steps, sequences] the grid by time step: forwards, and from each sequence's end."""
        forwards = self.grid.T[: self.scan_steps]
        return [forwards, 2 * self.firsts + self._lengths - 1 - forwards]

    @property
    def from_scans(self) -> list[np.ndarray]:
        """[tokens] each token's cell in each of `scans`."""
        return _scan_cells(self._lengths)

    @property
    def scan_steps(self) -> np.ndarray:
        return np.array(self._lengths.max())

    # Attention. Its inputs and outputs are viewed as rows of one head's width, so that a gather
    # both pads and moves the heads to the front, and nothing is ever transposed.

    @cached_property
    def _buckets(self) -> list[_Padded]:
        order = np.argsort(self._lengths, kind="stable")
        cuts = bucket_cuts(self._lengths[order], self._tuning.buckets)
        return [self._padded(sequences) for sequences in np.split(order, cuts)]

    @property
    def qkv_rows(self) -> list[np.ndarray]:
        """For each bucket, [3, sequences, heads, width] rows of the [tokens, 3, heads] input."""
        offsets = np.arange(3)[:, None, None, None] * len(self._heads) + self._heads[:, None]
        return [3 * len(self._heads) * b.tokens[:, None, :] + offsets for b in self._buckets]

    @property
    def context_rows(self) -> list[np.ndarray]:
        """For each bucket, [sequences, heads, width] rows of the [tokens, heads] output."""
        heads = self._heads
        return [len(heads) * b.tokens[:, None, :] + heads[:, None] for b in self._buckets]

    @property
    def key_masks(self) -> list[np.ndarray]:
        return [bucket.mask[:, None, None, :] for bucket in self._buckets]

    @property
    def real_queries(self) -> list[np.ndarray]:
        return [bucket.real[:, None, :, None].astype(np.float32) for bucket in self._buckets]

    @cached_property
    def from_buckets(self) -> np.ndarray:
        """[tokens, heads] the inverse of `context_rows`, over all buckets end to end."""
        found, offset = np.empty((len(self.ids), len(self._heads)), np.int64), 0
        for bucket in self._buckets:
            sequence, position = np.nonzero(bucket.real)
            width = bucket.real.shape[1]
            first_head = offset + sequence * len(self._heads) * width + position
            found[bucket.tokens[bucket.real]] = first_head[:, None] + self._heads * width
            offset += bucket.real.size * len(self._heads)
        return found

    @property
    def from_qkv_buckets(self) -> np.ndarray:
        """[tokens, 3, heads] the inverse of `qkv_rows`: all queries, then keys, then values."""
        cells = sum(bucket.real.size for bucket in self._buckets) * len(self._heads)
        return self.from_buckets[:, None, :] + cells * np.arange(3)[:, None]

    # Dropout. A mask's number depends on the site, the slot, the position and the head alone,
    # so that it is the same however the batch is cut into ranks, pieces and buckets.

    @cached_property
    def _keys(self) -> np.ndarray:
        """[tokens] a number for each (slot, place in the row)."""
        lengths = self._tokens.row_lengths.astype(np.int64)
        keys = spans(self._slots << 32, lengths)
        return np.pad(keys, (0, len(self.ids) - len(keys))).astype(np.uint64)

    @cached_property
    def token_draws(self) -> list[np.ndarray]:
        """[tokens] for each site: the embeddings, two in each layer, and two in the head."""
        return list(_draw(mix(self._keys), 2 * self._config.num_hidden_layers + 3))

    @property
    def first_draws(self) -> list[np.ndarray]:
        return [draws[self.firsts] for draws in self.token_draws[-4:-2]]

    @property
    def row_draws(self) -> np.ndarray:
        return self.token_draws[-2][starts(self._tokens.row_lengths.astype(np.int64))]

    @cached_property
    def _head_draws(self) -> np.ndarray:
        """[layers, heads, tokens]"""
        keys = self._keys + ((self._heads.astype(np.uint64)[:, None] + 1) << 24)
        return _draw(mix(keys), self._config.num_hidden_layers)

    @property
    def attention_draws(self) -> list[np.ndarray]:
        """[sequences, heads, width] for each bucket of each layer."""
        return [
            np.where(bucket.real[:, None, :], layer[:, bucket.tokens].swapaxes(0, 1), MASKS)
            for layer in self._head_draws
            for bucket in self._buckets
        ]

    @property
    def first_attention_draws(self) -> np.ndarray:
        """[sequences, heads] for the last layer's [CLS] queries."""
        return self._head_draws[-1][:, self.firsts].T

    def _padded(self, sequences: np.ndarray) -> _Padded:
        lengths = self._lengths[sequences, None]
        positions = np.arange(padded_width(lengths.max(initial=1)))
        cells = self.firsts[sequences, None] + np.minimum(positions, lengths - 1)
        return _Padded(cells, positions < lengths)


def _scan_cells(lengths: np.ndarray) -> list[np.ndarray]:
    owners = np.repeat(np.arange(len(lengths)), lengths)
    before = spans(np.zeros_like(lengths), lengths)
    return [steps * len(lengths) + owners for steps in (before, lengths[owners] - 1 - before)]


def bucket_cuts(lengths: np.ndarray, buckets: int) -> list[int]:
    """Where to cut ascending lengths into groups, perhaps empty, with the least padded work."""
    widths, counts = np.unique(padded_width(lengths), return_counts=True)
    edges = np.concatenate([[0], np.cumsum(counts)])
    work = np.concatenate([[0], widths * (widths + 64)])  # Scores are square; the gathers are not.
    sizes = edges - edges[:, None]
    cost = np.where(sizes >= 0, sizes * work, np.inf)  # of the group from edge i to edge j
    best, choices = cost[0], []
    for _ in range(buckets - 1):
        totals = best[:, None] + cost
        choices.append(totals.argmin(axis=0))
        best = totals.min(axis=0)
    cuts, edge = [], len(edges) - 1
    for choice in reversed(choices):
        edge = choice[edge]
        cuts.append(int(edges[edge]))
    return cuts[::-1]


def padded_width(length: Any) -> Any:
    """A multiple of 8: it suits tensor cores, and on a CPU each new shape costs a compilation."""
    return -(-length // 8) * 8


def rounded(tokens: int) -> int:
    """Round up to one of 16 sizes for each doubling, and to a multiple of 32."""
    unit = max(32, 1 << max(0, tokens.bit_length() - 5))
    return max(unit, -(-tokens // unit) * unit)


def _filler(lengths: np.ndarray, round_up: bool) -> np.ndarray:
    total = int(lengths.sum())
    wanted = rounded(total) if round_up else max(total, 2)
    width = int(np.median(lengths)) if total else 2
    return np.diff(np.append(np.arange(total, wanted, width), wanted))


def mix(keys: np.ndarray) -> np.ndarray:
    """Scramble 64-bit keys so that neighbours give unrelated values (SplitMix64's constants)."""
    keys = (keys + 0x9E3779B97F4A7C15) * 0xBF58476D1CE4E5B9
    keys = (keys ^ (keys >> 29)) * 0x94D049BB133111EB
    return keys ^ (keys >> 32)


def _draw(mixed: np.ndarray, sites: int) -> np.ndarray:
    """A mask number for each site and key, by multiply-shift hashing."""
    multipliers = mix(np.arange(sites, dtype=np.uint64)) | 1
    return (np.multiply.outer(multipliers, mixed) >> (64 - MASK_BITS)).view(np.int64)
