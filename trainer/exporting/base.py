"""The base class of the export formats, and the model that they are given."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from trainer.distributed.ranks import Ranks
from trainer.inference.predictor import HEAD, Predictor
from trainer.inference.saved import Saved, Snapshot, Trained
from trainer.machine.device import Device
from trainer.machine.quiet import tf
from trainer.nn.architecture import Architecture
from trainer.nn.encoder import Encoder
from trainer.tasks.base import Task
from trainer.tasks.row_blocks import packed
from trainer.tasks.signature import Padded, Signature
from trainer.text.tokens import Tokens


@dataclass(frozen=True)
class Source:
    """The model to export, and the machine on which to check it."""

    saved: Trained
    snapshot: Snapshot
    task: Task
    ranks: Ranks
    device: Device
    int8: bool = False

    @property
    def name(self) -> str:
        return self.saved.pretrained.location.name

    @property
    def config(self) -> Architecture:
        return self.saved.pretrained.config


class Format(ABC):
    has_head = True
    vectors = "mean"  # the output of `Predictor` that it computes if it has no head

    def __init__(self, source: Source) -> None:
        self.source = source

    @property
    def signature(self) -> Signature:
        return self.source.task.exporter.signature if self.has_head else Signature()

    def losses(self) -> list[str]:
        """Each part of the model that this format would lose, with what to do about it."""
        task, found = self.source.task, []
        card = task.card
        # A task that always has windows gives outputs for each, so a server can cut its own.
        if card.window_overlap is not None and not card.schema().default_overlap(card.max_length):
            found.append(
                "this model pools the windows of a long text, but an export reads one sequence for "
                f"each row. For texts beyond {card.max_length} tokens, its scores differ from "
                "`predict`'s."
            )
        return [*found, *task.exporter.warnings]

    @abstractmethod
    def write(self, folder: Path) -> None:
        """Write the format's files, apart from `vocab.txt` and `tokenizer.json`."""

    @abstractmethod
    def run(self, folder: Path, inputs: Padded) -> np.ndarray:
        """Load what was written, and compute with it what `head` does."""

    def run_int8(self, folder: Path, inputs: Padded) -> np.ndarray | None:
        """The same from the quantised model, if one was written. `run` is then of its source."""
        return None

    def head(self) -> Callable[[Encoder], tf.Tensor]:
        """What the export computes."""
        return self.source.task.infer

    def by_predictor(self, model: Saved, snapshot: Snapshot, tokens: Tokens) -> np.ndarray:
        """What `predict` or `embed` computes in place of `head`, on this model and weights."""
        source, output = self.source, HEAD if self.has_head else self.vectors
        predictor = Predictor(model, [output], source.ranks, source.device, snapshot=snapshot)
        with closing(predictor):
            return packed(predictor.run_local(output, tokens))
