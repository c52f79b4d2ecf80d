"""A LoRA adapter (Hu et al. 2022) as PEFT saves it, and the model that it makes of its base.

Merging gives PEFT's results for rsLoRA and DoRA too. The merged weights are kept only in memory.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from trainer.errors import UsageError
from trainer.nn.architecture import Architecture

CONFIG = "adapter_config.json"
Arrays = dict[str, np.ndarray]
Named = Iterable[tuple[str, np.ndarray]]
# The options that are applied here, or that make no difference once the adapter is trained.
_KNOWN = """alpha_pattern auto_mapping base_model_name_or_path bias ensure_weight_tying eva_config
    exclude_modules fan_in_fan_out inference_mode init_lora_weights layers_pattern
    layers_to_transform lora_alpha lora_bias lora_dropout megatron_core modules_to_save peft_type
    peft_version qalora_group_size r rank_pattern revision runtime_config target_modules task_type
    use_dora use_rslora"""
_STARTS = (True, False, "gaussian", "eva", "orthogonal")  # The others also change the base.
_CLASSES = {
    "SEQ_CLS": "sequence_classifier",
    "TOKEN_CLS": "token_classifier",
    "QUESTION_ANS": "question_answering",
    "FEATURE_EXTRACTION": "encoder",
}
_WRAPPERS = re.compile(r"^base_model\.model\.|(?<=\.)base_layer\.")


@dataclass(frozen=True)
class Adapter:
    options: Mapping[str, Any]  # the content of its `CONFIG`
    where: str

    def __post_init__(self) -> None:
        others = {k: v for k, v in self.options.items() if v and k not in _KNOWN.split()}
        if (start := self.options.get("init_lora_weights", True)) not in _STARTS:
            others = {"init_lora_weights": start}
        if (kind := self.options.get("peft_type")) != "LORA":
            others = {"peft_type": kind}
        for key, value in others.items():
            raise UsageError(
                f"{self.where} has {key} {value!r}, which the trainer cannot merge. Merge it with "
                "PEFT's merge_and_unload, save that model, and give its folder."
            )

    @property
    def base(self) -> tuple[str, str | None]:
        """The name of the model that it adapts, and the revision of that."""
        name, revision = map(self.options.get, ("base_model_name_or_path", "revision"))
        if not (name and isinstance(name, str)):
            raise UsageError(
                f"{self.where} has no base_model_name_or_path. Set it to the folder or the hub "
                "name of the model that the adapter was trained on."
            )
        return name, str(revision) if revision else None

    def whole(self, stored: Named) -> Arrays:
        """Those of its `stored` weights that take the place of the base's, such as its head."""
        return self._sorted(stored)[0]

    def described(
        self, document: Mapping[str, Any], config: Architecture, stored: Named
    ) -> dict[str, Any]:
        """The merged model's config.json, from the base's `document` and its `config`."""
        whole, factors = self._sorted(stored)
        encoder = config.shapes()
        for module in factors:
            in_a_layer = any(map(str.isdecimal, module.split(".")))
            if in_a_layer and config.weight_name(f"{module}.weight") not in encoder:
                raise self._misfit(module)
        found, sizes = dict(document), {config.weight_name(k): len(v) for k, v in whole.items()}
        found["vocab_size"] = sizes.get(config.word_embeddings.name, config.vocab_size)
        layers = *config.OUTPUT_LAYERS, "classifier"
        outputs = next(filter(None, (sizes.get(f"{layer}.weight") for layer in layers)), None)
        mapping = self.options.get("auto_mapping")
        named = mapping.get("base_model_class") if isinstance(mapping, dict) else None
        if kind := _CLASSES.get(str(self.options.get("task_type"))):
            named = getattr(config.CLASSES, kind)
        if named and (outputs or named == config.CLASSES.encoder):  # Or it has the base's head.
            found["architectures"] = [named]
        if outputs and outputs != len(labels := found.get("id2label") or ()):
            found |= {"num_labels": outputs, "id2label": None}
            found |= {"problem_type": None} if labels else {}  # Both were of the base's head.
        return found

    def merged(self, weights: Arrays, config: Architecture, stored: Named) -> Arrays:
        """The base's `weights` with the adapter's `stored` ones, by the names of `config`."""
        whole, factors = self._sorted((name, np.asarray(x, np.float32)) for name, x in stored)
        found = weights | {key: x for name, x in whole.items() if (key := config.weight_name(name))}
        for module, parts in factors.items():
            # A head that the base lacks was drawn at random, and cannot be had again.
            if (key := config.weight_name(f"{module}.weight")) in found:
                try:
                    found[key] = self._updated(found[key], module, parts)
                    if "lora_B.bias" in parts:
                        bias = key.removesuffix("weight") + "bias"
                        found[bias] = found[bias] + self._scale(module) * parts["lora_B.bias"]
                except (AttributeError, KeyError, TypeError, ValueError, re.error):
                    raise self._misfit(module) from None
        return found

    def _updated(self, weight: np.ndarray, module: str, parts: Arrays) -> np.ndarray:
        is_table = "lora_embedding_A" in parts  # Its inputs are its rows.
        a, b = (parts[f"lora_embedding_{x}" if is_table else f"lora_{x}.weight"] for x in "AB")
        weight = weight.T if is_table else weight
        if (len(b), *a.shape) != (len(weight), self._setting(module, "rank"), weight.shape[1]):
            raise ValueError(module)
        weight = weight + self._scale(module) * (b @ a)
        if self.options.get("use_dora"):
            weight *= (parts["lora_magnitude_vector"] / np.linalg.norm(weight, axis=1))[:, None]
        return np.ascontiguousarray(weight.T if is_table else weight)

    def _scale(self, module: str) -> float:
        power = 0.5 if self.options.get("use_rslora") else 1
        return self._setting(module, "alpha") / self._setting(module, "rank") ** power

    def _setting(self, module: str, name: str) -> float:
        """By the first pattern that the module's name ends with."""
        for pattern, value in (self.options.get(f"{name}_pattern") or {}).items():
            if re.fullmatch(rf"(.*\.)?({pattern})", module):
                return value
        return self.options.get("r" if name == "rank" else "lora_alpha", 8)

    def _sorted(self, stored: Named) -> tuple[Arrays, dict[str, Arrays]]:
        """The whole weights by their names, and the parts of each module's update by theirs."""
        whole: Arrays = {}
        factors: dict[str, Arrays] = defaultdict(dict)
        for name, value in stored:
            module, _, part = _WRAPPERS.sub("", name).partition(".lora_")
            if part:
                factors[module][f"lora_{part}"] = value
            else:
                whole[module] = value
        return whole, factors

    def _misfit(self, module: str) -> UsageError:
        return UsageError(
            f"{self.where} and its weights do not fit {module} in {self.base[0]}. Check its "
            "base_model_name_or_path, or copy the adapter again."
        )
