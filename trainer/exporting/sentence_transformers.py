"""A folder for sentence-transformers, in the layout that its old and new releases both read."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from trainer import formats
from trainer.errors import UsageError
from trainer.exporting import huggingface
from trainer.exporting.base import Format, Source
from trainer.exporting.settings import MOST_DENSE_LAYERS
from trainer.inference.saved import Saved, read_snapshot
from trainer.inference.vectors import RECIPE
from trainer.models import modules
from trainer.models.embedding import Recipe
from trainer.models.pretrained import describe
from trainer.models.sentence_transformers import OLDER_POOLING_KEYS
from trainer.tasks.signature import Padded

_ACTIVATIONS = ("Identity", "Tanh", "ReLU", "GELU", "Sigmoid", "SiLU")


class Export(Format):
    has_head = False

    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self._recipe = source.saved.recipe or Recipe()
        self.vectors = RECIPE if source.saved.recipe else "mean"
        if len(self._recipe.dense) > MOST_DENSE_LAYERS:
            raise UsageError(f"this format takes at most {MOST_DENSE_LAYERS} dense layers")

    def losses(self) -> list[str]:
        if self.source.saved.recipe:
            return []
        return [
            f"{self.source.name} was not trained for its vectors, so this format holds its encoder "
            "with mean pooling, and not its head."
        ]

    def write(self, folder: Path) -> None:
        config, recipe = self.source.config, self._recipe
        encoder = config.to_json() | {"architectures": [config.CLASSES.encoder]}
        huggingface.write_model(self.source, folder, encoder, with_head=False)
        kinds = ["Pooling", *["Dense"] * len(recipe.dense), *["Normalize"] * recipe.normalize]
        paths = {"": "Transformer"} | {f"{n}_{kind}": kind for n, kind in enumerate(kinds, 1)}
        files = {
            modules.LIST: [
                {
                    "idx": n,
                    "name": str(n),
                    "path": path,
                    "type": f"sentence_transformers.models.{kind}",
                }
                for n, (path, kind) in enumerate(paths.items())
            ],
            modules.CONFIG: {
                "prompts": recipe.prompts,
                "default_prompt_name": recipe.default_prompt,
                "similarity_fn_name": recipe.similarity,
                **({"truncate_dim": recipe.truncate_dim} if recipe.truncate_dim else {}),
            },
            "sentence_bert_config.json": {
                "max_seq_length": self.source.saved.card.max_length,
                "do_lower_case": recipe.lowercase,
            },
            "1_Pooling/config.json": self._pooling(),
            **dict(self._dense_layers()),
        }
        for name, content in files.items():
            (folder / name).parent.mkdir(exist_ok=True)
            data = content if isinstance(content, bytes) else formats.json_bytes(content)
            (folder / name).write_bytes(data)

    def run(self, folder: Path, inputs: Padded) -> np.ndarray:
        """With the trainer's own loader, since PyTorch need not be installed."""
        written = Saved(describe(str(folder)), None)
        return self.by_predictor(written, read_snapshot(written), self.signature.tokens(inputs))

    def _pooling(self) -> dict[str, Any]:
        modes, keys = self._recipe.pooling, OLDER_POOLING_KEYS
        found: dict[str, Any] = {"word_embedding_dimension": self.source.config.hidden_size}
        found |= {} if self._recipe.include_prompt else {"include_prompt": False}
        if modes != tuple(mode for mode in keys.values() if mode in modes):
            return found | {"pooling_mode": modes}  # The older keys cannot give this order.
        return found | {f"pooling_mode_{key}": mode in modes for key, mode in keys.items()}

    def _dense_layers(self) -> Iterator[tuple[str, Any]]:
        classes = {name.lower(): f"torch.nn.{name}" for name in _ACTIVATIONS}
        for number, layer in enumerate(self._recipe.dense):
            config = {
                "in_features": layer.inputs,
                "out_features": layer.outputs,
                "bias": layer.bias,
            }
            config_file = config | {"activation_function": classes[layer.activation]}
            named = zip(("linear.weight", "linear.bias"), layer.weights(number), strict=False)
            arrays = {key: self.source.snapshot.weights[weight.name] for key, weight in named}
            yield f"{2 + number}_Dense/config.json", config_file
            yield f"{2 + number}_Dense/model.safetensors", safetensors.numpy.save(arrays)
