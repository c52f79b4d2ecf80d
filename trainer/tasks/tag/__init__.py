"""`--task tag`: a tag for each word, as for entities, parts of speech and semantic roles."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from trainer.errors import UsageError
from trainer.settings import setting
from trainer.tasks.spec import TaskSpec

_READERS = ("audit", "evaluate", "predict")


@dataclass(frozen=True)
class Options:
    feature_column: tuple[str, ...] = setting(
        (),
        "a column that a tagger uses as an extra input feature; may be repeated",
        metavar="COLUMN",
        commands=_READERS,
    )
    predicate_column: str | None = setting(
        None,
        "the column that marks the predicates, for semantic role labelling",
        metavar="COLUMN",
        commands=_READERS,
    )
    lstm_depth: int = setting(
        2, "the number of stacked LSTMs in bilstm-crf, which alternate in direction", at_least=2
    )
    crf_device: str = setting(
        "auto",
        "the device that runs a CRF; auto is that of the rest of the model",
        choices=("auto", "cpu"),
        may_change_on_resume=True,
        commands=("evaluate", "predict"),
    )


def _check(options: Options, head: str) -> None:
    if options.lstm_depth != Options.lstm_depth and head != "bilstm-crf":
        raise UsageError("--lstm-depth is for --head bilstm-crf. Add that, or remove it.")


def _inherit(earlier: Any, train: Any) -> dict[str, Any]:
    return {"lstm_depth": depth} if (depth := earlier.details.get("lstm_depth")) else {}


SPEC = TaskSpec(
    task="trainer.tasks.tag.task:Tag",
    schema="trainer.tasks.tag.schema:Sentences",
    metrics=("f1", "accuracy", "loss"),
    lower_is_better=("loss",),
    heads=("crf", "softmax", "bilstm-crf"),
    steps=1000,
    options=Options,
    check=_check,
    inherit=_inherit,
    recognise="trainer.tasks.tag.published:recognise",
)
