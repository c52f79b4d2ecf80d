"""Recognises transformers' token classifiers."""

from __future__ import annotations

from trainer.tasks.published import Published, PublishedHead, unnamed
from trainer.tasks.tag import schemes
from trainer.tasks.tag.columns import TAGS
from trainer.tasks.tag.tagging import Column, Tagging

# Some taggers have outputs for padding and for a word's later pieces. They are in no scheme.
_FILLERS = {"X", "PAD", "[PAD]", "[CLS]", "[SEP]", "[UNK]", "<PAD>", "<S>", "</S>", "<UNK>"}


def recognise(model: Published) -> PublishedHead | None:
    if model.kind != "TokenClassification":
        return None
    remarks = []
    if stored := model.exported.get("tagging"):
        tagging = Tagging.from_json(stored)
    else:
        tags = model.labels
        if schemes.has_suffixes(_real(tags)):
            tags = tuple(map(schemes.prefixed, tags))
            remarks.append("Its tags such as PER-B are written as B-PER.")
        if unnamed(tags):
            remarks.append("Its tags have no names, so they mark no spans: each word is scored.")
        tagging = Tagging((Column(TAGS, tags, schemes.detect(_real(tags))),), running_text=True)
    details = {"tagging": tagging.to_json()}
    return PublishedHead("softmax", tagging.labels(), details, remarks=tuple(remarks))


def _real(tags: tuple[str, ...]) -> list[str]:
    return [tag for tag in tags if tag.upper() not in _FILLERS]
