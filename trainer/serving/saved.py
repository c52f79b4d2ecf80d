"""The model folder: a Hugging Face BERT folder, plus `trainer.json` and `seen.npz`. No TensorFlow.

All that changes when a better model is found lives in `model.safetensors`, which is replaced in
one step. So the folder is whole at every moment, also on S3.
"""

from __future__ import annotations

import dataclasses
import json
from dataclasses import dataclass
from typing import Any

import safetensors
import safetensors.numpy

from trainer import console, formats
from trainer.data.settings import DataSettings, LabelKind
from trainer.data.tagging import Tagging
from trainer.errors import UsageError
from trainer.models import hub
from trainer.models.config import BertConfig
from trainer.models.pretrained import CARD as CARD
from trainer.models.pretrained import Pretrained, describe
from trainer.models.weights import Weights
from trainer.serving.exposure import Exposure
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
    pretrained: Pretrained
    card: Card

    def tokenizer(self) -> Tokenizer:
        """Of the rows that its head reads."""
        card, vocabulary = self.card, self.pretrained.vocabulary
        if card.tagging:
            features = card.tagging.features
            return WordTokenizer(vocabulary, card.max_length, card.window_overlap, features)
        return Tokenizer(vocabulary, card.max_length, card.window_overlap)


def extent(card: Card | None, config: BertConfig, max_length: int | None) -> tuple[int, int | None]:
    """The length and the windows' overlap for embedding: as in training, unless one is given."""
    if card and max_length is None:
        return card.max_length, card.window_overlap
    length = max_length or min(DataSettings.max_length, config.max_position_embeddings)
    config.check_length(length)
    return length, None


def constant_files(pretrained: Pretrained, card: Card, exposure: Exposure) -> dict[str, bytes]:
    constant = {k: v for k, v in dataclasses.asdict(card).items() if k != "thresholds"}
    return {
        **tokenizer_files.for_model(pretrained.vocabulary, card.max_length),
        CARD: formats.encode("model", constant),  # After the tokenizer.json that it promises.
        SEEN: exposure.encode(),
        "config.json": formats.json_bytes(pretrained.config.to_json() | _for_transformers(card)),
    }


def weights_file(weights: Weights, chosen: dict[str, Any]) -> bytes:
    return safetensors.numpy.save(weights, {"format": "pt", "trainer": json.dumps(chosen)})


def card_of(name: str) -> Card | None:
    """None for a model that was not trained here. Only `read` adds the thresholds."""
    path = hub.folder(name, weights=False) / CARD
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


def exposure_of(name: str) -> Exposure | None:
    """None for a model that was not trained here, or that was passed on without its hashes."""
    card = card_of(name)
    if card is None:
        return None
    path = hub.folder(name, weights=False) / SEEN
    if not path.exists():
        console.warn(
            f"--model {name} has no {SEEN}, so there is no telling which rows it was trained on. "
            "If some are scored here, the scores flatter it."
        )
        return None
    try:
        return Exposure.decode(path.read_bytes(), card.labels)
    except Exception:  # NumPy and zipfile have many errors for a damaged file.
        raise UsageError(
            f"{path} is damaged. Copy the model again, or delete that file to go on without "
            "the check for rows that the model was trained on."
        ) from None


def read(name: str, *, to_predict: bool = False) -> Saved:
    pretrained, card = describe(name), card_of(name)
    if card is None or (to_predict and not TASKS[card.task].predicts):
        why = f"was only pretrained, by --task {card.task}" if card else "was not trained here"
        raise UsageError(
            f"--model {name} {why}{'' if card else f' (it has no {CARD})'}. Give a run folder, or "
            f"train one first: trainer train --model {name} --train FILE"
        )
    path = hub.folder(name, weights=False) / WEIGHTS
    try:
        with safetensors.safe_open(path, framework="numpy") as file:
            chosen = json.loads((file.metadata() or {}).get("trainer", "{}"))
    except (OSError, ValueError, safetensors.SafetensorError) as error:
        raise UsageError(f"cannot read {path} ({error}). Copy the model again.") from None
    thresholds = tuple(chosen.get("thresholds") or ()) or None
    return Saved(pretrained, dataclasses.replace(card, thresholds=thresholds))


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
