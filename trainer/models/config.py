"""Finds the architecture that a `config.json` describes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from trainer.models.albert import Albert
from trainer.models.bert import Bert
from trainer.models.deberta import Deberta
from trainer.models.distilbert import DistilBert
from trainer.models.electra import Electra
from trainer.models.modernbert import ModernBert
from trainer.models.mpnet import MpNet
from trainer.models.roberta import Roberta, XlmRoberta
from trainer.models.weight_files import quantised
from trainer.nn.architecture import Architecture
from trainer.nn.config import unsupported

ARCHITECTURES: tuple[type[Architecture], ...] = (
    Bert,
    Roberta,
    XlmRoberta,
    DistilBert,
    Electra,
    MpNet,
    ModernBert,
    Deberta,
    Albert,
)


def parse(document: Mapping[str, Any], where: str) -> Architecture:
    if document.get("quantization_config"):
        raise quantised(where)
    model_type = document.get("model_type", Bert.MODEL_TYPE)  # Google's configs name none.
    for architecture in ARCHITECTURES:
        if model_type == architecture.MODEL_TYPE:
            return architecture.from_json(document, where)
    raise unsupported(where, "model_type", model_type, (a.MODEL_TYPE for a in ARCHITECTURES))
