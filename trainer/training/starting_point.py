"""The task and the rows of a run, which depend on the model that it starts from. No TensorFlow."""

from __future__ import annotations

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from trainer import console
from trainer.data import corpus as corpora
from trainer.data.corpus import Corpus
from trainer.data.remembered import Input
from trainer.data.schema import Schema
from trainer.data.settings import USUAL_LENGTH, DataSettings
from trainer.errors import UsageError, naming_model
from trainer.inference import published, saved
from trainer.models.embedding import Recipe
from trainer.models.pretrained import Pretrained, describe
from trainer.settings import changed
from trainer.tasks import inference, registry
from trainer.tasks.card import Card
from trainer.text.vocabulary import Vocabulary
from trainer.training.settings import TrainSettings

_LENGTH_STEP = 64  # tokens


@dataclass(frozen=True)
class StartingPoint:
    """What a run needs to know of its `--model` to read the data."""

    vocabulary: Vocabulary
    longest: int = USUAL_LENGTH  # the most tokens that it takes
    card: Card | None = None  # if it has a head that predicts
    recipe: Recipe | UsageError | None = None

    @classmethod
    def of(cls, model: Pretrained) -> StartingPoint:
        try:
            recipe: Recipe | UsageError | None = saved.recipe_of(model)
        except UsageError as error:  # It matters only to a task that asks for the recipe.
            recipe = error
        return cls(model.vocabulary, model.config.max_length, earlier_card(model), recipe)

    def task_settings(self, settings: TrainSettings) -> dict[str, Any]:
        """`--task`, and any option that goes with it, for a command that names none."""
        card = self.card
        if teacher := settings.distillation.teacher:
            with naming_model("--teacher"):
                card = earlier_card(describe(teacher))
        chosen, why = inference.infer(settings.data, settings.read, settings.possible_tasks, card)
        console.say(f"Task: {chosen['task']}, since {why}. --task chooses another.")
        return chosen

    def for_task(self, task: str | None) -> StartingPoint:
        """With the card of that task, if the model's head serves it as well as its own."""
        if task and self.card and self.card.task in registry.find(task).same_head:
            return replace(self, card=replace(self.card, task=task))
        return self

    def reading(
        self, settings: TrainSettings, fixed: Collection[str] = ()
    ) -> tuple[Schema, DataSettings, int | None]:
        """How to read the files; and the least `--max-length`, if that is fitted to the rows."""
        spec, data, card = settings.spec, settings.data, self.for_task(settings.task).card
        schema = spec.schema_class().for_training(spec.own_options(settings.task_options))
        schema, least = schema.starting_from(self._recipe), USUAL_LENGTH
        if card and card.task == settings.task:
            schema = schema.going_on_from(card.schema()) if data.keep_labels else schema
            kept = {"max_length": card.max_length, "window_overlap": card.window_overlap}
            if card.input.get("fitted_length"):  # Nobody chose it, so it may grow.
                least, kept = card.max_length, {}
            if data.max_length is None:
                unset = {k for k in kept if k not in fixed and getattr(data, k) is None}
                data = changed(data, **{name: kept[name] for name in unset})
        windows = data.window_overlap is not None or schema.default_overlap(least) is not None
        fits = data.max_length is None and not windows and (least > USUAL_LENGTH or schema.fits)
        return (
            (schema, replace(data, max_length=self.longest), least)
            if fits
            else (schema, data, None)
        )

    def load(
        self, settings: TrainSettings, fixed: Collection[str] = (), length: int | None = None
    ) -> Corpus:
        """The rows, at the model's own length or one that fits them.

        A run that resumes gives the `length` that it began with, and its `fixed` settings.
        """
        schema, data, least = self.reading(settings, fixed)

        def read(max_length: int | None) -> Corpus:
            cut, seed = replace(data, max_length=max_length), settings.optimiser.seed
            return corpora.load(cut, settings.read, schema, self.vocabulary, seed, self.longest)

        if least and length in (None, (corpus := _fitted(read(self.longest), least)).max_length):
            return corpus
        return read(length or data.max_length)

    def _recipe(self) -> Recipe | None:
        if isinstance(self.recipe, UsageError):
            raise self.recipe
        return self.recipe


def earlier_card(model: Pretrained) -> Card | None:
    """What the model was trained to do, here or elsewhere, if it has a head that predicts."""
    with suppress(published.NoHead):
        card = saved.card_of(model.location) or published.recognise(model).card
        return card if card.spec.predicts else None
    return None


def _fitted(corpus: Corpus, least: int) -> Corpus:
    """From one that was read at the model's limit. A shorter length makes a step cheaper."""
    longest = corpus.schema.longest(corpus.splits.values())
    length = min(max(-(-longest // _LENGTH_STEP) * _LENGTH_STEP, least), corpus.max_length)
    trained_on = replace(corpus.schema.trained_on or Input(), fitted_length=True)
    return replace(
        corpus,
        settings=replace(corpus.settings, max_length=length),
        schema=replace(corpus.schema, trained_on=trained_on),
    )
