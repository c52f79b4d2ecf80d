"""Read from a folder of sentence-transformers how it makes its vectors."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np

from trainer import formats
from trainer.errors import TrainerError, UsageError
from trainer.models import embedding, modules, weights
from trainer.models.embedding import Dense, Recipe
from trainer.models.hub import Location
from trainer.models.weights import Weights
from trainer.nn.architecture import Architecture
from trainer.text import files

_ENCODERS = ("Transformer", "BERT", "RoBERTa", "XLMRoBERTa", "DistilBERT")  # The rest are early.
OLDER_POOLING_KEYS = {
    "cls_token": "cls",
    "max_tokens": "max",
    "mean_tokens": "mean",
    "mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "weightedmean_tokens": "weightedmean",
    "lasttoken": "lasttoken",
}
_USUAL = {  # Any other value of these settings would change the vectors.
    "transformer_task": "feature-extraction",
    "module_input_name": "sentence_embedding",
    "module_output_name": "sentence_embedding",
    **dict.fromkeys(["use_residual", "processing_kwargs", "query_expansion"]),
    **dict.fromkeys(["query_length", "document_length", "tokenizer_name_or_path"]),
}


def read(location: Location, config: Architecture) -> tuple[Recipe | None, Weights]:
    """The recipe and the weights of its dense layers. No recipe for any other kind of folder."""
    root = location.root
    if lacking := [f for f in location.missing if "/" in f or "sentence" in f or f == modules.LIST]:
        raise TrainerError(f"the cached copy of {location.name} lacks {', '.join(lacking)}.")
    if not (path := root / modules.LIST).exists():
        return None, {}
    listed = [m for m in modules.parse(path.read_bytes(), str(path)) if m.kind != "Dropout"]
    about = formats.json_file(root / modules.CONFIG)
    if about.get("model_type") == "CrossEncoder" or [m.kind for m in listed] == ["Transformer"]:
        return None, {}
    _check_order([module.kind for module in listed], path)
    layers = [module.path for module in listed if module.kind == "Dense"]
    try:
        _settings(root / listed[-1].path / "config.json", needed=False)  # of a Normalize
        recipe = Recipe(
            **_pooling(root / listed[1].path / "config.json"),
            dense=tuple(_dense(root / layer / "config.json") for layer in layers),
            normalize=listed[-1].kind == "Normalize",
            truncate_dim=about.get("truncate_dim"),
            **_text(location.folder, config),
            prompts={name: text or "" for name, text in (about.get("prompts") or {}).items()},
            default_prompt=about.get("default_prompt_name"),
            similarity=(about.get("similarity_fn_name") or "cosine").removesuffix("_product"),
        )
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise UsageError(f"the modules of {location.name} are damaged ({error!r}).") from None
    if recipe.similarity not in embedding.SIMILARITIES:
        raise UsageError(
            f"{location.name} scores by {recipe.similarity}, which the trainer cannot."
        )
    return recipe, _dense_weights(location, layers, recipe, config)


def _check_order(kinds: list[str], path: Path) -> None:
    known = (*_ENCODERS, "Pooling", "Dense", "Normalize")
    if unknown := [kind for kind in kinds if kind not in known]:
        raise UsageError(f"{path} has the module {unknown[0]}, which the trainer cannot run.")
    after = [kind for kind in kinds[1:-1] if kind != "Dense"] + kinds[-1:]
    is_usual = after in (["Pooling"], ["Pooling", "Dense"], ["Pooling", "Normalize"])
    if not (is_usual and kinds[0] in _ENCODERS and kinds[1] == "Pooling"):
        raise UsageError(
            f"{path} has the modules {', '.join(kinds)}, and the trainer runs them only in the "
            "order Transformer, Pooling, Dense, Normalize."
        )


def _text(folder: Path, config: Architecture) -> dict[str, Any]:
    path = min(folder.glob(modules.ENCODER_CONFIG), default=None)
    own = _settings(path, output="token_embeddings") if path else {}
    given = own.get("tokenizer_args") or own.get("processor_kwargs") or {}
    if others := sorted(given.keys() - {"model_max_length"}):
        raise UsageError(f"{path} sets the tokenizer's {others[0]}, which the trainer cannot.")
    length = given.get("model_max_length") or own.get("max_seq_length")
    length = (
        length
        or formats.json_file(folder / files.CONFIG).get("model_max_length")
        or config.max_length
    )
    return {
        "max_length": int(min(length, config.max_length)),
        "lowercase": bool(own.get("do_lower_case")),
    }


def _pooling(path: Path) -> dict[str, Any]:
    own = _settings(path)
    older = [mode for key, mode in OLDER_POOLING_KEYS.items() if own.get(f"pooling_mode_{key}")]
    modes = own.get("pooling_mode") or older or "mean"
    modes = (modes,) if isinstance(modes, str) else tuple(modes)
    if unknown := [mode for mode in modes if mode not in embedding.POOLINGS]:
        raise UsageError(f"{path} has the pooling {unknown[0]}, which the trainer cannot run.")
    return {"pooling": modes, "include_prompt": bool(own.get("include_prompt", True))}


def _dense(path: Path) -> Dense:
    own = _settings(path)
    named = own.get("activation_function", "torch.nn.Tanh")
    activation = named.rpartition(".")[2].lower()
    if not named.startswith("torch.") or activation not in embedding.ACTIVATIONS:
        raise UsageError(f"{path} has the activation {named}, which the trainer cannot run.")
    return Dense(own["in_features"], own["out_features"], own.get("bias", True), activation)


def _dense_weights(
    location: Location, parts: list[str], recipe: Recipe, config: Architecture
) -> Weights:
    found: Weights = {}
    width = len(recipe.pooling) * config.hidden_size
    for number, (part, layer) in enumerate(zip(parts, recipe.dense, strict=True)):
        where = f"{location.name}/{part}"
        if layer.inputs != width:
            raise UsageError(f"{where} takes vectors of {layer.inputs}, but gets ones of {width}.")
        stored = dict(weights.read(location.with_weights(part), where))
        named = dict(zip(("linear.weight", "linear.bias"), layer.weights(number), strict=False))
        weights.check(stored, {key: weight.shape for key, weight in named.items()}, where)
        found |= {w.name: np.asarray(stored[key], np.float32) for key, w in named.items()}
        width = layer.outputs
    return found


def _settings(path: Path, needed: bool = True, output: str = "") -> dict[str, Any]:
    """A module's config, unless it asks for what is not computed here."""
    if needed and not path.exists():
        raise UsageError(f"{path} is missing. Copy the model again, with its subfolders.")
    own = formats.json_file(path)
    for key, usual in (_USUAL | ({"module_output_name": output} if output else {})).items():
        if own.get(key) and own[key] != usual:
            raise UsageError(f"{path} has {key} {own[key]!r}, which the trainer cannot run.")
    return own
