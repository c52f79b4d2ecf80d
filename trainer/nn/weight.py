"""What a weight declares about itself: its name in files, its shape, and how it is trained."""

from __future__ import annotations

import enum
import math
import zlib
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np


class Group(enum.Enum):
    """Which learning rate a weight follows."""

    ENCODER = "--learning-rate"
    HEAD = "--head-learning-rate"


class Start(enum.Enum):
    """The initial values of a weight that the pretrained model does not have."""

    NORMAL = enum.auto()  # truncated at two standard deviations, as in BERT
    ZEROS = enum.auto()
    ONES = enum.auto()
    PRIOR = enum.auto()  # the task's output bias, such as each label's log odds; or else zeros


@dataclass(frozen=True)
class Weight:
    name: str
    shape: tuple[int, ...]
    group: Group = Group.HEAD
    decay: bool = True
    start: Start = Start.NORMAL
    depth: int | None = None  # 0 in the embeddings and n in the nth layer, for --freeze-layers
    is_output: bool = False  # of a head's last dense layer
    fits_int8: bool = True  # False for a matrix whose inputs have outliers that 8 bits cannot span
    pretrained_as: str | None = None  # what to call it, if a pretrained model may bring it along

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def initial(self, seed: int, deviation: float, prior: np.ndarray | None = None) -> np.ndarray:
        """Random values depend on the seed and the name alone."""
        if self.start is Start.PRIOR and prior is not None:
            return prior.astype(np.float32)
        if self.start is not Start.NORMAL:
            return np.full(self.shape, self.start is Start.ONES, np.float32)
        random = np.random.default_rng([seed, zlib.crc32(self.name.encode())])
        values = random.standard_normal(self.shape, np.float32)
        while (beyond := np.abs(values) > 2).any():
            values[beyond] = random.standard_normal(beyond.sum(), np.float32)
        return values * np.float32(deviation)


class Affine(NamedTuple):
    """The weights of a dense layer or a layer norm."""

    weight: Weight
    bias: Weight | None

    def with_bias(self, wanted: bool) -> Affine:
        return self if wanted else Affine(self.weight, None)


def present(*layers: Affine | None) -> list[Weight]:
    """The weights that these layers have."""
    return [weight for layer in layers for weight in layer or () if weight]


def bias(name: str, *shape: int, start: Start = Start.ZEROS, **declared: Any) -> Weight:
    return Weight(name, shape, decay=False, start=start, **declared)


def linear(
    name: str, inputs: int, outputs: int, bias_start: Start = Start.ZEROS, **declared: Any
) -> Affine:
    """A dense layer. Its matrix is [outputs, inputs], as in PyTorch."""
    return Affine(
        Weight(f"{name}.weight", (outputs, inputs), **declared),
        bias(f"{name}.bias", outputs, start=bias_start, **declared),
    )


def layer_norm(name: str, width: int, **declared: Any) -> Affine:
    return Affine(
        Weight(f"{name}.weight", (width,), decay=False, start=Start.ONES, **declared),
        bias(f"{name}.bias", width, **declared),
    )
