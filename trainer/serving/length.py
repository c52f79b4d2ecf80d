"""How many tokens a trained model reads when it is used. No TensorFlow."""

from __future__ import annotations

from dataclasses import replace
from typing import TypeVar

from trainer.models.embedding import Recipe
from trainer.serving.saved import Saved

Model = TypeVar("Model", bound=Saved)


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
    card = replace(card, max_length=length, window_overlap=overlap)
    if recipe := card.recipe:
        card = card.with_details(**{Recipe.KEY: replace(recipe, max_length=length).to_json()})
    return replace(model, card=card)
