"""Scoring with many labels, where a split's [rows, labels] outputs would not fit in memory.

Each output is kept as one byte and each row is compressed, and rows are read a block at a time.
A row's loss needs more than a byte, so it is worked out first and kept at the start of the row.
"""

from __future__ import annotations

import zlib
from collections.abc import Iterable, Iterator

import numpy as np

from trainer.slices import slices

MOST_CELLS_IN_FP32 = 1 << 23  # A split with more outputs than this is kept compressed.
_CELLS_AT_ONCE = 1 << 21
_LOSS = np.dtype("<f4")


def row_blocks(rows: int, columns: int) -> Iterator[slice]:
    return slices(rows, max(1, _CELLS_AT_ONCE // max(columns, 1)))


def assembled(parts: Iterable[tuple[np.ndarray, np.ndarray]], rows: int) -> np.ndarray:
    """One array from (row numbers, outputs) pairs. It never holds them all twice."""
    whole = None
    for numbers, outputs in parts:
        whole = np.empty((rows, *outputs.shape[1:]), outputs.dtype) if whole is None else whole
        whole[numbers] = outputs
    assert whole is not None
    return whole


def is_compressed(outputs: np.ndarray) -> bool:
    return outputs.dtype == object


def compressed(levels: np.ndarray, losses: np.ndarray) -> np.ndarray:
    """[rows] bytes objects, from uint8 [rows, labels] and each row's loss."""
    rows = zip(losses.astype(_LOSS), np.ascontiguousarray(levels), strict=True)
    return np.array([loss.tobytes() + zlib.compress(row.data, 1) for loss, row in rows], object)


def decompressed(rows: np.ndarray) -> np.ndarray:
    unzipped = (zlib.decompress(row[_LOSS.itemsize :]) for row in rows)
    return np.stack([np.frombuffer(row, np.uint8) for row in unzipped])


def losses(rows: np.ndarray) -> np.ndarray:
    return np.frombuffer(b"".join(row[: _LOSS.itemsize] for row in rows), _LOSS)


def packed(outputs: np.ndarray) -> np.ndarray:
    """Rows of any size as one array of numbers. Compressed ones follow a list of their sizes."""
    if outputs.dtype != object:
        return outputs
    if not isinstance(outputs[0], bytes):
        return np.concatenate(list(outputs))
    sizes = np.array(list(map(len, outputs)), "<u4")
    return np.frombuffer(sizes.tobytes() + b"".join(outputs), np.uint8)


def separated(vector: np.ndarray, rows: int) -> np.ndarray:
    """Compressed rows, from what `packed` made of them."""
    sizes = np.frombuffer(vector[: 4 * rows].tobytes(), "<u4")
    parts = np.split(vector[4 * rows :], np.cumsum(sizes[:-1], dtype=np.int64))
    return np.array([part.tobytes() for part in parts], object)
