"""A folder for transformers: the encoder, and the head if transformers has one like it."""

from __future__ import annotations

import json
import shutil
from collections.abc import Callable
from pathlib import Path

import numpy as np
import safetensors.numpy

from trainer import console
from trainer.machine.quiet import tf
from trainer.models import hub, weights
from trainer.models.encoder import Encoder
from trainer.models.pretrained import describe
from trainer.nn.heads import mean_vectors
from trainer.serving.export.base import Format, Source
from trainer.serving.export.signatures import Padded
from trainer.tasks import TASKS
from trainer.text import files


class Export(Format):
    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self._folder = hub.folder(source.name, weights=False)
        # Training has written here which class of transformers computes the same as the model.
        classes = json.loads((self._folder / "config.json").read_bytes()).get("architectures")
        self._whole = classes not in (None, ["BertModel"])
        self.has_head = self._whole and TASKS[source.saved.card.task].predicts
        if not self._whole:
            head = source.saved.card.head
            head += " with several columns or with features" * (head == "softmax")
            console.warn(
                f"transformers has no head like --head {head}, so this export holds the encoder "
                "alone. For the whole model, use --format savedmodel or pb."
            )

    def head(self) -> Callable[[Encoder], tf.Tensor]:
        return super().head() if self.has_head else mean_vectors

    def write(self, folder: Path) -> None:
        shutil.copyfile(self._folder / "config.json", folder / "config.json")
        model = self.source.saved
        tokenizer = files.for_model(model.pretrained.vocabulary, model.card.max_length)
        (folder / files.CONFIG).write_bytes(tokenizer[files.CONFIG])
        found = weights.load(self.source.name, self.source.config)
        kept = {k: v for k, v in found.items() if self._whole or k.startswith("bert.")}
        (folder / "model.safetensors").write_bytes(safetensors.numpy.save(kept, {"format": "pt"}))

    def run(self, folder: Path, inputs: Padded) -> np.ndarray:
        """With the trainer's own loader, since PyTorch need not be installed."""
        tokens = self.signature.tokens(inputs)
        return self.as_the_commands_do(str(folder), describe(str(folder)).config, tokens)
