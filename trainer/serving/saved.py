"""The model folder: a Hugging Face BERT folder, plus `trainer.json` and `seen.npz`. No TensorFlow.

All that changes when a better model is found lives in `model.safetensors`, which is replaced in
one step. So the folder is whole at every moment, also on S3.
"""

from __future__ import annotations

import dataclasses
import json
from dataclasses import dataclass
from typing import Any

import ml_dtypes  # noqa: F401  Teaches NumPy the name "bfloat16".
import numpy as np
import safetensors
import safetensors.numpy

from trainer import console, formats
from trainer.data.settings import DataSettings, LabelKind
from trainer.data.tagging import Tagging
from trainer.errors import UsageError
from trainer.models.hub import Location
from trainer.models.pretrained import CARD as CARD
from trainer.models.pretrained import Pretrained, describe
from trainer.models.weights import Weights
from trainer.models.weights import load as load_weights
from trainer.serving.seen_texts import SeenTexts
from trainer.tasks import TASKS
from trainer.tasks.card import Card
from trainer.text import files as tokenizer_files
from trainer.text.tokenizer import Tokenizer
from trainer.text.word_tokenizer import WordTokenizer

WEIGHTS, SEEN = "model.safetensors", "seen.npz"
FILES = (CARD, WEIGHTS, SEEN, "config.json", *tokenizer_files.NAMES)
_PROBLEMS = {
    LabelKind.SET: "multi_label_classification",
    LabelKind.ONE: "single_label_classification",
    LabelKind.NUMBER: "regression",
}


@dataclass(frozen=True)
class Saved:
    """All that a model folder says apart from its `Snapshot`. Small enough to send to all ranks."""

    pretrained: Pretrained
    card: Card | None  # without thresholds; None for a model that was not trained here

    @property
    def predicts(self) -> bool:
        return self.card is not None and TASKS[self.card.task].predicts

    def tokenizer(self) -> Tokenizer:
        """The tokenizer of the rows that its head reads."""
        card, vocabulary = self.card, self.pretrained.vocabulary
        assert card is not None
        if card.tagging:
            features = card.tagging.features
            return WordTokenizer(vocabulary, card.max_length, card.window_overlap, features)
        return Tokenizer(vocabulary, card.max_length, card.window_overlap)

    def embedding_tokenizer(self, max_length: int | None) -> Tokenizer:
        """With the length and windows of training, or with `max_length` and no windows."""
        config, vocabulary = self.pretrained.config, self.pretrained.vocabulary
        if self.card and max_length is None:
            return Tokenizer(vocabulary, self.card.max_length, self.card.window_overlap)
        length = max_length or min(DataSettings.max_length, config.max_position_embeddings)
        config.check_length(length)
        return Tokenizer(vocabulary, length)


@dataclass(frozen=True)
class Trained(Saved):
    """A model that was trained here."""

    card: Card


@dataclass(frozen=True)
class Snapshot:
    """Weights, and the thresholds that were tuned for them. A running job replaces both at once."""

    weights: Weights
    thresholds: tuple[float, ...] | None = None


def constant_files(pretrained: Pretrained, card: Card, seen_texts: SeenTexts) -> dict[str, bytes]:
    constant = {k: v for k, v in dataclasses.asdict(card).items() if k != "thresholds"}
    return {
        **tokenizer_files.for_model(pretrained.vocabulary, card.max_length),
        CARD: formats.encode("model", constant),  # After the tokenizer.json that it promises.
        SEEN: seen_texts.encode(),
        "config.json": formats.json_bytes(pretrained.config.to_json() | _for_transformers(card)),
    }


def weights_file(weights: Weights, chosen: dict[str, Any]) -> bytes:
    """The content of `model.safetensors`: the same bytes for the same arguments."""
    data = safetensors.numpy.save(weights, {"format": "pt", "trainer": json.dumps(chosen)})
    # The library writes the metadata in a random order. Sorting keeps the header's length.
    size = int.from_bytes(data[:8], "little")
    header = json.loads(data[8 : 8 + size])
    header["__metadata__"] = dict(sorted(header["__metadata__"].items()))
    text = json.dumps(header, ensure_ascii=False, separators=(",", ":")).encode()
    return b"".join([data[:8], text.ljust(size), memoryview(data)[8 + size :]])


def card_of(location: Location) -> Card | None:
    """None for a model that was not trained here. The thresholds are in its `Snapshot`."""
    path = location.folder / CARD
    if not path.exists():
        return None
    document = formats.decode("model", path.read_bytes(), str(path))
    try:
        fields = {field.name for field in dataclasses.fields(Card)} & document.keys()
        card = Card(**{name: document[name] for name in fields})
        if card.head not in TASKS[card.task].heads:
            raise KeyError(card.head)
        by_word = TASKS[card.task].labels is LabelKind.TAGS
        return dataclasses.replace(
            card,
            labels=tuple(card.labels),
            label_names=tuple(card.label_names),
            tagging=Tagging.from_json(document["tagging"]) if by_word else None,
        )
    except (KeyError, TypeError) as error:
        raise UsageError(f"{path} is damaged, or from a later release ({error})") from None


def seen_texts_of(location: Location, card: Card | None = None) -> SeenTexts | None:
    """None for a model that was not trained here, or that was passed on without its hashes."""
    card = card or card_of(location)
    if card is None:
        return None
    path = location.folder / SEEN
    if not path.exists():
        console.warn(
            f"--model {location.name} has no {SEEN}, so there is no telling which rows it was "
            "trained on. If some are scored here, the scores are overestimates."
        )
        return None
    try:
        return SeenTexts.decode(path.read_bytes(), card.labels)
    except Exception:  # NumPy and zipfile have many errors for a damaged file.
        raise UsageError(
            f"{path} is damaged. Copy the model again, or delete that file to go on without "
            "the check for rows that the model was trained on."
        ) from None


def read(name: str, lowercase: bool | None = None) -> Saved:
    """Any model that `--model` may name."""
    pretrained = describe(name, lowercase)
    return Saved(pretrained, card_of(pretrained.location))


def read_trained(name: str, *, to_predict: bool = False) -> Trained:
    """A model that was trained here; with `to_predict`, on a task that makes predictions."""
    model = read(name)
    card = model.card
    if card is None or (to_predict and not model.predicts):
        why = f"was only pretrained, by --task {card.task}" if card else "was not trained here"
        raise UsageError(
            f"--model {name} {why}{'' if card else f' (it has no {CARD})'}. Give a run folder, or "
            f"train one first: trainer train --model {name} --train FILE"
        )
    return Trained(model.pretrained, card)


def read_snapshot(model: Saved, *, with_weights: bool = True) -> Snapshot:
    """`model.safetensors` is opened once, so a save in between cannot mix two models."""
    location = model.pretrained.location
    if model.card is None:
        return Snapshot(load_weights(location, model.pretrained.config))
    path = location.with_weights() / WEIGHTS
    try:
        with safetensors.safe_open(path, framework="numpy") as file:
            chosen = json.loads((file.metadata() or {}).get("trainer", "{}"))
            names = file.keys() if with_weights else ()
            found = {name: np.asarray(file.get_tensor(name), np.float32) for name in names}
    except (OSError, TypeError, ValueError, safetensors.SafetensorError) as error:
        raise UsageError(f"cannot read {path} ({error}). Copy the model again.") from None
    return Snapshot(found, tuple(chosen.get("thresholds") or ()) or None)


def _for_transformers(card: Card) -> dict[str, Any]:
    if card.tagging and card.is_token_classifier:
        tags = card.tagging.columns[0].values
        return {"architectures": ["BertForTokenClassification"], **_numbered(tags)}
    if card.head != "cls":
        return {"architectures": ["BertForMaskedLM" if card.head == "mlm" else "BertModel"]}
    return {
        "architectures": ["BertForSequenceClassification"],
        "problem_type": _PROBLEMS[TASKS[card.task].labels],
        **_numbered(card.labels or ("value",)),
    }


def _numbered(labels: tuple[str, ...]) -> dict[str, Any]:
    return {
        "id2label": dict(enumerate(labels)),
        "label2id": {label: number for number, label in enumerate(labels)},
    }
