"""A folder for transformers: the encoder, and the head if transformers has one like it."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from trainer import formats
from trainer.exporting.base import Format, Source
from trainer.inference.saved import Saved, read_snapshot
from trainer.machine.quiet import tf
from trainer.models.pretrained import describe
from trainer.nn.encoder import Encoder
from trainer.nn.pooling import mean_vectors
from trainer.tasks.signature import Padded
from trainer.text import files


class Export(Format):
    def __init__(self, source: Source) -> None:
        super().__init__(source)
        classes = source.config.CLASSES
        self._config = source.config.to_json() | source.task.exporter.transformers_config(classes)
        self._whole = self._config["architectures"] != [classes.encoder]
        self.has_head = self._whole and source.saved.predicts

    def losses(self) -> list[str]:
        if self._whole:
            return [*super().losses(), *self.source.task.exporter.lost_in_transformers]
        task = self.source.task
        advice = " Or train with --head cls." * ("cls" in task.card.spec.heads)
        head = task.exporter.head_name or f"--head {task.card.head}"
        return [
            f"transformers has no head like {head}, so this format holds the encoder alone. For "
            f"the whole model, use --format onnx, savedmodel or pb.{advice}"
        ]

    def head(self) -> Callable[[Encoder], tf.Tensor]:
        return super().head() if self.has_head else mean_vectors

    def write(self, folder: Path) -> None:
        write_model(self.source, folder, self._config, self._whole)

    def run(self, folder: Path, inputs: Padded) -> np.ndarray:
        """With the trainer's own loader, since PyTorch need not be installed."""
        tokens, pretrained = self.signature.tokens(inputs), describe(str(folder))
        snapshot = read_snapshot(Saved(pretrained, None))
        written = Saved(pretrained, self.source.saved.card)
        return self.by_predictor(written, snapshot, tokens)


def write_model(source: Source, folder: Path, document: dict[str, Any], with_head: bool) -> None:
    """The weights, the tokenizer's config, and `document` as config.json."""
    (folder / "config.json").write_bytes(formats.json_bytes(document))
    model, config = source.saved, source.config
    tokenizer = files.for_model(model.pretrained.vocabulary, model.card.max_length)
    (folder / files.CONFIG).write_bytes(tokenizer[files.CONFIG])
    encoder = {weight.name for weight in (*config.weights(), *config.optional_weights())}
    kept = {k: v for k, v in source.snapshot.weights.items() if with_head or k in encoder}
    (folder / "model.safetensors").write_bytes(safetensors.numpy.save(kept, {"format": "pt"}))
