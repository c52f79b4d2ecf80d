"""Which vectors `embed` and `Model.embed` give: the model's own, or those of a named pooling."""

from __future__ import annotations

import re
from contextlib import suppress
from dataclasses import dataclass, replace

from trainer.data.remembered import Input
from trainer.data.schema import Schema
from trainer.errors import TrainerError, UsageError
from trainer.inference.saved import Saved
from trainer.models.embedding import Recipe
from trainer.tasks.card import Card
from trainer.text.prompted import PromptedTokenizer
from trainer.text.tokenizer import Tokenizer

RECIPE = "recipe"  # the predictor's output for the model's own vectors
_NAME = re.compile(r"[\w.-]+", re.ASCII)  # No prompt's text is one bare word, so that is a typo.


@dataclass(frozen=True)
class Choice:
    output: str  # of the predictor
    tokenizer: Tokenizer
    notice: str | None = None  # what is applied, where that is the model's choice


def choose(model: Saved, pooling: str | None, max_length: int | None, prompt: str | None) -> Choice:
    """`prompt` is the name of one of the model's prompts, or else a text."""
    text = prompt if prompt and not _NAME.fullmatch(prompt) else None
    if pooling and prompt is not None and not text:
        raise UsageError("a prompt is part of the model's own vectors, so give no pooling with it.")
    try:
        recipe = None if pooling else model.recipe
    except TrainerError as error:
        raise type(error)(
            f"{error} To pool its encoder's output in place of its own vectors, give --pooling "
            "(in Python, pooling=)."
        ) from None
    if recipe is None:
        plain = _tokenizer(model, max_length)
        if text := text or Recipe().prompt(prompt):
            plain = PromptedTokenizer(plain.vocabulary, plain.max_length, text)
        return Choice(pooling or "mean", plain)
    if text:
        recipe = replace(recipe, prompts={text: text, **recipe.prompts})
    config, vocabulary = model.pretrained.config, model.pretrained.vocabulary
    length = max_length or recipe.max_length or _tokenizer(model, None).max_length
    config.check_length(length)
    tokenizer = recipe.tokenizer(vocabulary, length, prompt)
    notice = f"The model's own vectors: {recipe}; up to {length} tokens"
    if tokenizer.prompt:
        notice += f"; prompt {tokenizer.prompt!r}{'' if recipe.include_prompt else ', not pooled'}"
    elif prompt is None and (names := [name for name, text in recipe.prompts.items() if text]):
        notice += f"; no prompt (it has {', '.join(names)})"
    return Choice(RECIPE, tokenizer, f"{notice}.")


def _tokenizer(model: Saved, max_length: int | None) -> Tokenizer:
    """With the length and windows of training. Else with `max_length`, or all that it can read."""
    config, vocabulary = model.pretrained.config, model.pretrained.vocabulary
    if model.card and not model.published and max_length is None:
        return Tokenizer(vocabulary, model.card.max_length, model.card.window_overlap)
    config.check_length(max_length or 0)
    return Tokenizer(vocabulary, max_length or config.max_length)


def width(model: Saved, output: str) -> int:
    config, recipe = model.pretrained.config, output == RECIPE and model.recipe
    return recipe.width(config) if recipe else config.hidden_size


def outputs(model: Saved) -> list[str]:
    """RECIPE, if the model has vectors of its own that can be computed."""
    with suppress(TrainerError):
        return [RECIPE] if model.recipe else []
    return []


def schema(card: Card | None) -> Schema:
    """Texts or pairs, from the columns that the model was trained on if the file has those."""
    if card is None or card.schema().BY_WORD or card.recipe:
        return Schema(trained_on=Input())
    # Any model can embed single texts and pairs alike.
    return Schema(trained_on=replace(Input.from_json(card.input), paired=None))
