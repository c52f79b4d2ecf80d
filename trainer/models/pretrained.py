"""What a model folder says of itself: its architecture and its tokenizer. No TensorFlow."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from trainer import formats
from trainer.errors import TrainerError, UsageError
from trainer.migrations import models as old_models
from trainer.models import config, hub, sentence_transformers, weights
from trainer.models.embedding import Recipe
from trainer.models.weights import Weights
from trainer.nn.architecture import Architecture
from trainer.text import files
from trainer.text.vocabulary import Vocabulary

CARD = "trainer.json"  # Only a model that was trained here has one.


@dataclass(frozen=True)
class Pretrained:
    location: hub.Location
    config: Architecture
    vocabulary: Vocabulary
    # Of a sentence-transformers folder. Its encoder can be used even if the rest cannot.
    recipe_or_error: Recipe | TrainerError | None = None
    dense_weights: Weights = field(default_factory=dict, compare=False)
    document: dict[str, Any] = field(default_factory=dict, compare=False)  # its config.json

    @property
    def recipe(self) -> Recipe | None:
        """How a sentence-transformers folder makes its vectors; None for any other folder."""
        if isinstance(self.recipe_or_error, TrainerError):
            raise self.recipe_or_error
        return self.recipe_or_error


def describe(
    name: str, lowercase: bool | None = None, pinned: str | None = None, pieces_only: bool = False
) -> Pretrained:
    """With `pieces_only`, the tokenizer is BERT's usual one, on the model's list of pieces."""
    location = hub.locate(name, pinned)
    document, where = _document(location)
    architecture, folder = config.parse(document, where), location.tokenizer_folder
    own = _vocabulary(folder, document, architecture.vocab_size, lowercase, pieces_only)
    own = own if architecture.type_vocab_size > 1 else replace(own, has_types=False)
    found = Pretrained(location, architecture, own, document=document)
    try:
        recipe, dense = sentence_transformers.read(location, architecture)
    except TrainerError as error:
        return replace(found, recipe_or_error=error)
    if recipe and lowercase is not None:
        recipe = replace(recipe, lowercase=False)  # The flag has decided.
    return replace(found, recipe_or_error=recipe, dense_weights=dense)


def _document(location: hub.Location) -> tuple[dict[str, Any], str]:
    """Its config, and what to call that. An adapter's own config.json overrules its base's."""
    name, folder = location.name, location.folder
    if location.base:
        document, where = _document(location.base)
        if own := formats.json_file(folder / "config.json"):
            document, where = document | own, f"{name}/config.json"
        stored = weights.stored(location, values=False)
        return location.adapter.described(document, config.parse(document, where), stored), where
    paths = (folder / "config.json", folder / "bert_config.json")
    path = next((path for path in paths if path.exists()), None)
    if path is None:
        raise UsageError(f"--model {name} has no config.json or bert_config.json")
    document = formats.json_file(path)
    if "settings" in document and "format_version" in document:
        raise UsageError(
            f"--model {name} is a run that has not saved a model yet. Resume it first."
        )
    return document, f"{name}/{path.name}"


def _vocabulary(
    folder: Path, config: dict[str, Any], size: int, lowercase: bool | None, pieces_only: bool
) -> Vocabulary:
    card, is_bert = formats.json_file(folder / CARD), config.get("model_type", "bert") == "bert"
    if pieces_only or old_models.reads_pieces_only(card):
        return _fitting(old_models.vocabulary(folder, lowercase), folder, size)
    if card and not (folder / files.DEFINITION).exists():
        raise UsageError(f"{folder} has no {files.DEFINITION}. Copy the model again.")
    own = _fitting(files.read(folder, config, size, lowercase), folder, size)
    return old_models.with_its_fingerprint(own, folder, lowercase) if is_bert else own


def _fitting(vocabulary: Vocabulary, where: Path, vocab_size: int) -> Vocabulary:
    if len(vocabulary.pieces) > vocab_size:
        raise UsageError(
            f"{where} has {len(vocabulary.pieces):,} word pieces, but its config has "
            f"vocab_size {vocab_size:,}. The two files are from different models, or tokens were "
            "added without resize_token_embeddings."
        )
    return vocabulary
