"""Makes a card for a transformers folder that has a head but no `trainer.json`. No TensorFlow."""

from __future__ import annotations

import dataclasses
import hashlib
import pkgutil
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from trainer import console, formats
from trainer.data import labels as label_names
from trainer.data.remembered import Input
from trainer.data.table import BadRow
from trainer.errors import UsageError
from trainer.models import weights
from trainer.models.embedding import Recipe
from trainer.models.pretrained import Pretrained
from trainer.tasks import registry
from trainer.tasks.card import Card
from trainer.tasks.published import Published, PublishedHead, unnamed

_EXPORT = "export.json"


class NoHead(UsageError):
    """The model has no head that a task can run. The message goes on from the model's name."""


class Recognised(NamedTuple):
    card: Card  # with what is `tuned`
    remarks: tuple[str, ...]  # what was assumed


def recognise(pretrained: Pretrained) -> Recognised:
    """Ask each task whether the model is its own. Raises `NoHead` if none can run it."""
    model = _described(pretrained)
    for task, spec in registry.installed().items():
        try:
            head = pkgutil.resolve_name(spec.recognise)(model) if spec.recognise else None
        except UsageError as error:
            raise NoHead(str(error)) from None
        if head and not head.has_output_layer:
            return Recognised(_card(task, head, model), head.remarks)
        if head:
            _check_output_layer(pretrained, model)
            numbered = "Its labels have no names, so write them in data as numbers from 0."
            remarks = head.remarks + (numbered,) * (len(head.labels) > 1 and unnamed(model.labels))
            return Recognised(_card(task, head, model), remarks)
    if model.exported and not model.kind:
        raise NoHead("is an export of the encoder alone, without the head of its run")
    classes = model.document.get("architectures") or ()
    found = f" (its config.json names {', '.join(map(str, classes))})" if classes else ""
    raise NoHead(f"was not trained here, and has no head that the trainer can run{found}")


def _card(task: str, head: PublishedHead, model: Published) -> Card:
    exported = model.exported
    guessed = Input(paired=head.paired, numbered=unnamed(model.labels), published=not exported)
    card = Card(
        task,
        head.head,
        head.labels,
        exported.get("max_length") or head.max_length or model.max_length,
        label_names=tuple(exported.get("label_names", ())),
        input=exported.get("input") or dataclasses.asdict(guessed),
        details=head.details,
        tuned=head.tuned,
    )
    overlap = exported.get("window_overlap", card.schema().default_overlap(card.max_length))
    return dataclasses.replace(card, window_overlap=overlap)


def _described(pretrained: Pretrained) -> Published:
    location, document = pretrained.location, pretrained.document
    classes = document.get("architectures")
    kind = str(classes[0]).partition("For")[2] if isinstance(classes, list) and classes else ""
    return Published(
        location.name,
        pretrained.config,
        document,
        kind,
        _labels(document),
        _max_length(pretrained),
        _activation(location.folder, document),
        _exported(pretrained),
        pretrained.recipe_or_error if isinstance(pretrained.recipe_or_error, Recipe) else None,
    )


def _labels(document: Mapping[str, Any]) -> tuple[str, ...]:
    """By the numbers in `id2label`, whatever their order in the file."""
    count = document.get("num_labels") or document.get("_num_labels") or 2
    try:
        given = document.get("id2label") or {n: f"LABEL_{n}" for n in range(count)}
        by_number = {int(number): label_names.tidy(name) for number, name in given.items()}
        labels = tuple(by_number[number] for number in range(len(given)))
    except (AttributeError, KeyError, TypeError, ValueError, BadRow):
        raise NoHead("has an id2label in config.json that does not name 0, 1, 2…") from None
    if repeated := [name for name, times in Counter(labels).items() if times > 1]:
        raise NoHead(f"has {repeated[0]!r} more than once in the id2label of its config.json")
    return labels


def _max_length(pretrained: Pretrained) -> int:
    """The tokenizer's limit, where the model has that many positions."""
    folder, most = pretrained.location.folder, pretrained.config.max_length
    tokenizer = formats.json_file(pretrained.location.tokenizer_folder / "tokenizer_config.json")
    stated = (
        formats.json_file(folder / "sentence_bert_config.json").get("max_seq_length")
        or tokenizer.get("model_max_length")
        or tokenizer.get("max_len")
    )
    return int(stated) if isinstance(stated, int | float) and 3 <= stated < most else most


def _activation(folder: Path, document: Mapping[str, Any]) -> str | None:
    """sentence-transformers has recorded it in three places. The newest wins."""
    newest = formats.json_file(folder / "config_sentence_transformers.json")
    if newest.get("activation_fn") and newest.get("default_prompt_name"):
        raise NoHead("is a cross-encoder with a prompt, which the trainer does not apply")
    path = (
        newest.get("activation_fn")
        or (document.get("sentence_transformers") or {}).get("activation_fn")
        or document.get("sbert_ce_default_activation_function")
    )
    if not path:
        return None
    return path.rpartition(".")[2] if str(path).startswith("torch.") else str(path)


def _exported(pretrained: Pretrained) -> dict[str, Any]:
    """The `export.json` of a Hugging Face export, unless the model has changed since."""
    location = pretrained.location
    document = formats.json_file(path := location.folder / _EXPORT)
    if document.get("written_by") != "trainer export":
        return {}
    formats.check("export", document, str(path))
    if not document.get("complete"):
        raise UsageError(f"--model {location.name} is an unfinished export. Export it again.")
    folder = location.with_weights()
    for name in ("config.json", "model.safetensors"):
        if _sha256(folder / name) != document.get("files", {}).get(name):
            console.warn(
                f"{name} of {location.name} has changed since it was exported, so what "
                f"{_EXPORT} holds (such as thresholds, rules and windows) is not used."
            )
            return {}
    return document


def _check_output_layer(pretrained: Pretrained, model: Published) -> None:
    """A config may name a head that was never saved, or the labels of another."""
    config, wanted = pretrained.config, (len(model.labels), pretrained.config.hidden_size)
    encoder, found = config.shapes(), weights.shapes_in(pretrained.location)
    beside = (shape for name, shape in found.items() if config.weight_name(name) not in encoder)
    if wanted not in beside:
        raise NoHead(
            f"has no output layer for the {console.count(len(model.labels), 'label')} that its "
            "config.json gives"
        )


def _sha256(path: Path) -> str | None:
    if not path.exists():
        return None
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
