"""The model folder: a Hugging Face BERT folder, plus `trainer.json`. No TensorFlow.

All that changes when a better model is found lives in `model.safetensors`, which is replaced in
one step. So the folder is whole at every moment, also on S3.

It is safe to share. `seen.npz`, which reveals the training texts, lies in the run folder.
"""

from __future__ import annotations

import dataclasses
import json
import posixpath
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
import safetensors

from trainer import console, formats, storage
from trainer.data.schema import Schema
from trainer.errors import TrainerError, UsageError
from trainer.inference.published import NoHead, recognise
from trainer.inference.seen_texts import SeenTexts
from trainer.migrations import models as old_models
from trainer.models import weights as weight_files
from trainer.models.embedding import Recipe
from trainer.models.hub import Location
from trainer.models.pretrained import CARD as CARD
from trainer.models.pretrained import Pretrained, describe
from trainer.models.weights import Weights
from trainer.storage.pieces import Piece
from trainer.storage.tensors import safetensors_pieces
from trainer.tasks.card import Card
from trainer.text import files as tokenizer_files
from trainer.text.tokenizer import Tokenizer

if TYPE_CHECKING:
    from trainer.tasks.base import Task

WEIGHTS, SEEN = "model.safetensors", "seen.npz"
# All that a model folder may hold.
FILES = (CARD, WEIGHTS, SEEN, "config.json", *tokenizer_files.NAMES)
Model = TypeVar("Model", bound="Saved")


@dataclass(frozen=True)
class Saved:
    """All that a model folder says apart from its `Snapshot`. Small enough to send to all ranks."""

    pretrained: Pretrained
    card: Card | None  # None for a model that has no head, or whose head was not asked for
    published: bool = False  # whether the card was made from a transformers folder
    no_head: str = "was not trained here"  # why there is no card

    @property
    def predicts(self) -> bool:
        return self.card is not None and self.card.spec.predicts

    def refusal(self) -> UsageError:
        """The error for a model that is asked to predict, and cannot."""
        name = self.pretrained.location.name
        why = f"was only pretrained, by --task {self.card.task}" if self.card else self.no_head
        return UsageError(
            f"--model {name} {why}. Give a run folder or a fine-tuned model, or train one: "
            f"trainer train --model {name} --train FILE"
        )

    def say_unused(self, used: Collection[str]) -> None:
        """Name the weights of a published model that its head does not read here."""
        if self.published:
            weight_files.say_unused(self.pretrained.location, self.pretrained.config, used)

    @cached_property
    def schema(self) -> Schema:
        """The schema of the rows that it reads, where no flag says otherwise."""
        return self.card.schema() if self.card else Schema()

    def tokenizer(self) -> Tokenizer:
        """The tokenizer of the rows that its head reads."""
        card, vocabulary = self.card, self.pretrained.vocabulary
        assert card is not None
        return self.schema.tokenizer(vocabulary, card.max_length, card.window_overlap)

    @property
    def recipe(self) -> Recipe | None:
        """How it makes its own vectors, if it was trained to make any, here or elsewhere."""
        return self.card.recipe if self.card and not self.published else self.pretrained.recipe


@dataclass(frozen=True)
class Trained(Saved):
    """A model that was trained for a task, here or elsewhere."""

    card: Card


@dataclass(frozen=True)
class Snapshot:
    """Weights, and what was tuned for them, such as thresholds. A run replaces both at once."""

    weights: Weights
    tuned: dict[str, Any] = field(default_factory=dict)


def constant_files(pretrained: Pretrained, task: Task) -> dict[str, bytes]:
    card, config = task.card, pretrained.config
    return {
        **tokenizer_files.for_model(
            Saved(pretrained, card).tokenizer().vocabulary, card.max_length
        ),
        CARD: formats.encode("model", card.to_json()),  # After the tokenizer that it promises.
        "config.json": formats.json_bytes(
            config.to_json() | task.exporter.transformers_config(config.CLASSES)
        ),
    }


def weights_pieces(weights: Weights, chosen: dict[str, Any]) -> list[Piece]:
    """The content of `model.safetensors`."""
    arrays = {name: np.asarray(array, np.float32) for name, array in weights.items()}
    return safetensors_pieces(arrays, {"format": "pt", "trainer": json.dumps(chosen)})


def card_of(location: Location) -> Card | None:
    """None for a model that was not trained here. What it has tuned is in its `Snapshot`."""
    path = location.folder / CARD
    if not path.exists():
        return None
    document = formats.decode("model", path.read_bytes(), str(path))
    return Card.from_json(old_models.card(document), str(path))


def recipe_of(pretrained: Pretrained) -> Recipe | None:
    return Saved(pretrained, card_of(pretrained.location)).recipe


def seen_file(location: Location) -> str | None:
    """The path of the model's `SEEN`, if it has not been taken out of its run folder."""
    folder, name = location.folder, location.name.rstrip("/")
    if (folder / SEEN).exists():
        return str(folder / SEEN)
    if location.commit:
        runs = [str(location.root)]
    elif storage.is_remote(name):
        runs = [name, *[posixpath.dirname(name)] * name.endswith("/model")]
    else:
        runs = [str(its.parent) for its in (folder, folder.resolve()) if its.name == "model"]
    for run in runs:
        try:
            if storage.exists(path := storage.join(run, SEEN)):
                return path
        except storage.Unavailable:
            raise
        except TrainerError:  # One may have access to a model, and not to the rest of its run.
            continue
    return None


def seen_texts_of(location: Location, card: Card | None = None) -> SeenTexts | None:
    """None for a model that was not trained here, or that was passed on without its run folder."""
    card = card or card_of(location)
    if card is None:
        return None
    if (path := seen_file(location)) is None:
        console.warn(
            f"--model {location.name} comes without the {SEEN} of a run folder, so there is no "
            "telling which rows it was trained on. If some are scored here, the scores are "
            "overestimates."
        )
        return None
    data = storage.read_bytes(path)
    try:
        return SeenTexts.decode(data, card.labels)
    except Exception:  # NumPy and zipfile have many errors for a damaged file.
        raise UsageError(
            f"{path} is damaged. Copy the run again, or delete that file to go on without "
            "the check for rows that the model was trained on."
        ) from None


def read(name: str, lowercase: bool | None = None) -> Saved:
    """Any model that `--model` may name. It has a card only if it was trained here."""
    pretrained = describe(name, lowercase)
    return Saved(pretrained, card_of(pretrained.location))


def read_with_head(name: str) -> Saved:
    """As `read`, but a published model has a card too. Says what that is taken for."""
    model = read(name)
    if model.card:
        return model
    try:
        card, remarks = recognise(model.pretrained)
    except NoHead as why:
        return dataclasses.replace(model, no_head=str(why))
    labels = f", {console.count(len(card.labels), 'label')}" if card.labels else ""
    summary = f"{name} is read as --task {card.task}{labels}, {card.max_length} tokens."
    console.say(" ".join([summary, *remarks]))
    return dataclasses.replace(model, card=card, published=True)


def read_trained(name: str, *, to_predict: bool = False) -> Trained:
    """A model that has a task; with `to_predict`, one that makes predictions."""
    model = read_with_head(name)
    if model.card is None or (to_predict and not model.predicts):
        raise model.refusal()
    return Trained(model.pretrained, model.card, model.published)


def with_length(model: Model, length: int | None = None) -> Model:
    """Reading `length` tokens. By default as many as somebody chose, or else all that it can.

    A length that was fitted to the training rows says nothing of the rows to come.
    """
    card, config = model.card, model.pretrained.config
    if card is None or not (length or card.input.get("fitted_length")):
        return model
    config.check_length(length := length or config.max_length)
    overlap = card.window_overlap
    overlap = overlap and min(overlap, overlap * length // card.max_length)
    card = dataclasses.replace(card, max_length=length, window_overlap=overlap)
    if recipe := card.recipe:
        recipe = dataclasses.replace(recipe, max_length=length)
        card = card.with_details(**{Recipe.KEY: recipe.to_json()})
    return dataclasses.replace(model, card=card)


def read_snapshot(model: Saved, *, with_weights: bool = True) -> Snapshot:
    """`model.safetensors` is opened once, so a save in between cannot mix two models."""
    import ml_dtypes  # noqa: F401  Teaches NumPy the name "bfloat16". Slow to import.

    location = model.pretrained.location
    if model.card is None or model.published:
        found = weight_files.load(location, model.pretrained.config) if with_weights else {}
        found |= model.pretrained.dense_weights
        return Snapshot(found, dict(model.card.tuned) if model.card else {})
    path = location.with_weights() / WEIGHTS
    try:
        with safetensors.safe_open(path, framework="numpy") as file:
            chosen = json.loads((file.metadata() or {}).get("trainer", "{}"))
            names = file.keys() if with_weights else ()
            found = {name: np.asarray(file.get_tensor(name), np.float32) for name in names}
    except (OSError, TypeError, ValueError, safetensors.SafetensorError) as error:
        raise UsageError(f"cannot read {path} ({error}). Copy the model again.") from None
    return Snapshot(found, {k: v for k, v in chosen.items() if k != "step" and v is not None})


def tuned_card(name: str) -> Card:
    """The card of a trained model, with what it has tuned."""
    model = read_trained(name)
    return dataclasses.replace(model.card, tuned=read_snapshot(model, with_weights=False).tuned)
