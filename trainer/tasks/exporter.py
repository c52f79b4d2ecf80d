"""What a task tells the export formats of its head."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from trainer.nn.architecture import TransformersClasses
from trainer.tasks.signature import Signature


@dataclass(frozen=True)
class Exporter:
    signature: Signature = field(default_factory=Signature)
    warnings: Sequence[str] = ()  # each way in which an export will differ from `predict`
    head_name: str | None = None  # what a message calls the head, if not by its --head
    # How transformers loads the head, if it has its like.
    kind: str = "encoder"  # a field of `TransformersClasses`
    outputs: Sequence[str] = ()  # their names
    config: Mapping[str, Any] = field(default_factory=dict)  # other keys of `config.json`
    lost_in_transformers: Sequence[str] = ()  # as `warnings`, for that format alone

    def transformers_config(self, classes: TransformersClasses) -> dict[str, Any]:
        found = {"architectures": [getattr(classes, self.kind)], **self.config}
        if self.outputs:
            found["id2label"] = dict(enumerate(self.outputs))
            found["label2id"] = {label: number for number, label in enumerate(self.outputs)}
        return found
