"""What a model folder says of itself: its architecture and its tokenizer. No TensorFlow."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from trainer import console, formats
from trainer.errors import TrainerError, UsageError
from trainer.models import config, hub, sentence_transformers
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
    # Format version 1 heeded only the list of pieces. Set where that gives other ids.
    version_1_vocabulary: Vocabulary | None = None
    # Of a sentence-transformers folder. Its encoder can be used even if the rest cannot.
    recipe_or_error: Recipe | TrainerError | None = None
    dense_weights: Weights = field(default_factory=dict, compare=False)

    @property
    def recipe(self) -> Recipe | None:
        """How a sentence-transformers folder makes its vectors; None for any other folder."""
        if isinstance(self.recipe_or_error, TrainerError):
            raise self.recipe_or_error
        return self.recipe_or_error

    def as_in_version_1(self) -> Pretrained:
        return replace(
            self, vocabulary=self.version_1_vocabulary or self.vocabulary, version_1_vocabulary=None
        )


def describe(
    name: str, lowercase: bool | None = None, commit: str | None = None, resuming: bool = False
) -> Pretrained:
    """`commit` and `resuming` are for a run that has begun with this model."""
    location = hub.locate(name, commit)
    folder = location.folder
    paths = (folder / "config.json", folder / "bert_config.json")
    path = next((path for path in paths if path.exists()), None)
    if path is None:
        raise UsageError(f"--model {name} has no config.json or bert_config.json")
    document = formats.json_file(path)
    if "settings" in document and "format_version" in document:
        raise UsageError(
            f"--model {name} is a run that has not saved a model yet. Resume it first."
        )
    architecture = config.parse(document, f"{name}/{path.name}")
    try:
        own, plain = _vocabularies(folder, document, architecture.vocab_size, lowercase)
    except UsageError as error:
        if not (resuming and (folder / files.PIECES).exists()):
            raise
        # Version 1 used this for every model. The run's fingerprint shows whether it did here.
        own, plain = files.read_pieces(folder, lowercase), None
        console.warn(f"{str(error).rstrip('.')}. The run goes on only if it began with vocab.txt.")
    own = own if architecture.type_vocab_size > 1 else replace(own, has_types=False)
    found = Pretrained(location, architecture, own, plain)
    try:
        recipe, dense = sentence_transformers.read(location, architecture)
    except TrainerError as error:
        return replace(found, recipe_or_error=error)
    if recipe and lowercase is not None:
        recipe = replace(recipe, lowercase=False)  # The flag has decided.
    return replace(found, recipe_or_error=recipe, dense_weights=dense)


def _vocabularies(
    folder: Path, model_config: dict[str, Any], vocab_size: int, lowercase: bool | None
) -> tuple[Vocabulary, Vocabulary | None]:
    """The vocabulary to use and, if it differs, the one that format version 1 used."""

    def pieces_alone() -> Vocabulary:
        return _fitting(files.read_pieces(folder, lowercase), folder, vocab_size)

    card_version = formats.json_file(folder / CARD).get("format_version")
    if card_version not in (None, 1) and not (folder / files.DEFINITION).exists():
        raise UsageError(f"{folder} has no {files.DEFINITION}. Copy the model again.")
    is_bert = model_config.get("model_type", "bert") == "bert"
    is_simple = is_bert and "tokenizer_class" not in model_config and files.has_only_pieces(folder)
    if card_version == 1 or is_simple:
        return pieces_alone(), None
    own = _fitting(files.read(folder, model_config, vocab_size, lowercase), folder, vocab_size)
    try:
        plain = pieces_alone() if is_bert else None
    except UsageError:
        plain = None
    return (plain, None) if plain and files.give_same_ids(own, plain) else (own, plain)


def _fitting(vocabulary: Vocabulary, where: Path, vocab_size: int) -> Vocabulary:
    if len(vocabulary.pieces) > vocab_size:
        raise UsageError(
            f"{where} has {len(vocabulary.pieces):,} word pieces, but its config has "
            f"vocab_size {vocab_size:,}. The two files are from different models, or tokens were "
            "added without resize_token_embeddings."
        )
    return vocabulary
