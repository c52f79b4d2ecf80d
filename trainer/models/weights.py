"""Read weights from safetensors, `pytorch_model.bin` or a Google checkpoint, under one naming."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path

import numpy as np

from trainer import console
from trainer.data.labels import listed, ordered
from trainer.errors import UsageError
from trainer.models import hub, weight_files
from trainer.nn.architecture import Architecture

Weights = dict[str, np.ndarray]
_Named = Iterator[tuple[str, np.ndarray]]
_NOT_LEARNED = ("position_ids", "token_type_ids", ".decoder.bias")  # two constants and a copy
_ADAM_SLOT = re.compile(r"/(adam_[mv]|Adam(_1)?)$")
_MOST_PARTS = 6
_FLOATS = ("F64", "F32", "F16", "BF16")


def load(model: hub.Location, config: Architecture) -> Weights:
    """The fp32 weights of `config`'s layers, and all that the model has beside its encoder."""
    weights: Weights = {}
    for name_in_file, value in stored(model.base or model):
        if key := config.weight_name(name_in_file):
            weights[key] = np.asarray(value, np.float32, order="C")
    if model.base:
        weights = model.adapter.merged(weights, config, stored(model))
        console.say(f"The LoRA adapter {model.name} is merged into {model.base.name}.")
    check(weights, config.shapes(), f"--model {model.name}")
    return weights


def shapes_in(model: hub.Location) -> dict[str, tuple[int, ...]]:
    """The shape of each weight in the model's files, under its name there."""
    found = dict(stored(model.base or model, values=False))
    if model.base:
        found |= model.adapter.whole(stored(model, values=False))
    return {name: value.shape for name, value in found.items()}


def stored(model: hub.Location, values: bool = True) -> _Named:
    """What is in the model's own files."""
    return read(model.with_weights(), model.name, values)


def say_unused(model: hub.Location, config: Architecture, used: Collection[str]) -> None:
    """Name the model's stored weights that are neither in its encoder nor otherwise `used`."""
    shapes, used = shapes_in(model), {*used, *config.shapes()}
    kept = {name for name in shapes if config.weight_name(name) in used}
    tied = {name for name, shape in shapes.items() if shape == config.word_embeddings.shape}
    if names := [name for name in shapes.keys() - kept - tied if not name.endswith(_NOT_LEARNED)]:
        console.say(f"Unused weights of {model.name}: {parts(names, kept)}.")


def parts(names: Collection[str], others: Iterable[str]) -> str:
    """For a message: the largest modules that hold these weights and none of the `others`."""

    def modules(name: str) -> list[str]:
        steps = name.split(".")
        return [".".join(steps[:n]) for n in range(1 + (len(steps) > 2), len(steps) + 1)]

    shared = {module for name in others for module in modules(name)}
    found = {next((m for m in modules(name) if m not in shared), name) for name in names}
    outermost = (module for module in found if module.rpartition(".")[0] not in found)
    return listed(ordered(outermost), _MOST_PARTS)


def check(weights: Weights, shapes: Mapping[str, tuple[int, ...]], where: str) -> None:
    problems = [
        f"{key} has shape {list(weights[key].shape)}, not {list(shape)}"
        if key in weights
        else f"{key} is missing"
        for key, shape in shapes.items()
        if key not in weights or weights[key].shape != shape
    ]
    if problems:
        more = [f"and {len(problems) - 20} more"] if len(problems) > 20 else []
        heading = f"{where} does not hold the weights that its config describes:"
        raise UsageError("\n  ".join([heading, *problems[:20], *more]))


def digest(weights: Mapping[str, np.ndarray]) -> str:
    total = hashlib.sha256()
    for key in sorted(weights):
        total.update(key.encode())
        total.update(np.ascontiguousarray(weights[key]).data)
    return total.hexdigest()


def read(folder: Path, name: str, values: bool = True) -> _Named:
    """Without `values`, only the arrays' shapes are sure to be right."""
    readers: dict[str, Callable[[Path], _Named]] = {
        ".safetensors": partial(_safetensors, values=values),
        ".index": _google if values else _google_index,
    }
    checkpoints = sorted(folder.glob("*.index"), key=lambda path: (len(path.name), path.name))
    paths = weight_files.find(folder) or checkpoints[-1:]  # Of several checkpoints, the latest.
    for path in paths:
        try:
            yield from readers.get(path.suffix, _pytorch)(path)
        except UsageError:
            raise
        except Exception as error:  # Each library has its own errors for a damaged file.
            cause = str(error).partition("\n")[0][:200]
            raise UsageError(f"cannot read {path} ({cause}). Download it again.") from None
    if paths:
        return
    raise UsageError(
        f"--model {name} has no weights: expected model.safetensors, pytorch_model.bin or a "
        "TensorFlow checkpoint (bert_model.ckpt.index and its .data file)"
    )


def _safetensors(path: Path, values: bool) -> _Named:
    import ml_dtypes  # noqa: F401  Teaches NumPy the name "bfloat16".
    from safetensors import safe_open

    with safe_open(path, framework="numpy") as file:
        for key in file.keys():  # noqa: SIM118  Not a dict.
            stored = file.get_slice(key)
            _refuse_quantised(path, key, stored.get_dtype() in _FLOATS)
            yield key, file.get_tensor(key) if values else np.broadcast_to(0, stored.get_shape())


def _pytorch(path: Path) -> _Named:
    try:
        import torch
    except ImportError:
        raise UsageError(
            f"reading {path.name} needs PyTorch: pip install 'trainer[pytorch]'. "
            "Or use a copy of the model that has model.safetensors."
        ) from None
    from pickle import UnpicklingError

    try:
        state = torch.load(path, map_location="cpu", weights_only=True)
    except UnpicklingError:
        raise UsageError(
            f"{path} holds more than plain weights, and the trainer runs no code from a model "
            "file. Use a copy of the model that has model.safetensors."
        ) from None
    for key, value in state.items():
        is_float = torch.is_tensor(value) and value.is_floating_point() and value.itemsize > 1
        _refuse_quantised(path, key, is_float)
        if torch.is_tensor(value):  # Some of DeBERTa's files also hold their config.
            yield key, value.float().numpy()


def _refuse_quantised(path: Path, key: str, is_float: bool) -> None:
    if not is_float and key.endswith(("weight", "_packed_params.dtype")):
        raise weight_files.quantised(str(path))


def _google(index: Path) -> _Named:
    from trainer.machine.quiet import tf

    prefix = index.with_suffix("")
    if not any(index.parent.glob(f"{prefix.name}.data-*")):
        raise UsageError(
            f"{index} is only an index: its weights file, {prefix.name}.data-00000-of-00001, is "
            "missing. Download the model again."
        )
    reader = tf.train.load_checkpoint(str(prefix))
    for key in reader.get_variable_to_shape_map():
        if key.startswith(("bert/", "cls/")) and not _ADAM_SLOT.search(key):
            value = reader.get_tensor(key)
            yield key.replace("/", "."), value.T if key.endswith("/kernel") else value


def _google_index(index: Path) -> _Named:
    """With any fine-tuned head, which `_google` leaves out. Scalars are the optimiser's."""
    from trainer.machine.quiet import tf

    for key, shape in tf.train.list_variables(str(index.with_suffix(""))):
        if shape and not _ADAM_SLOT.search(key):
            yield key.replace("/", "."), np.broadcast_to(0, shape)
