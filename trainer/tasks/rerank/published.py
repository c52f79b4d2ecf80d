"""Recognises the rerankers of sentence-transformers."""

from __future__ import annotations

from trainer.tasks.published import Published, PublishedHead
from trainer.tasks.rerank import HEAD


def recognise(model: Published) -> PublishedHead | None:
    return PublishedHead(HEAD, paired=True) if model.reranks else None
