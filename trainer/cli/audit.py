"""`trainer audit`."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from trainer import console, launcher, settings
from trainer.cli import flags
from trainer.data.settings import DataSettings, ReadSettings
from trainer.errors import TrainerError, UsageError
from trainer.report.table import table
from trainer.settings import setting
from trainer.tasks import registry
from trainer.training.settings import TrainSettings

if TYPE_CHECKING:
    from trainer.data.audit import Audit

ABOUT = """Check data without training: rows of dev or test that are also in train, conflicting
duplicates, rare labels, unknown tokens and truncation. Warnings alone exit 0.
The other flags of `trainer train` are accepted too, and can help to infer the task."""
EXAMPLES = (
    "trainer audit --train train.csv --dev dev.csv",
    "trainer audit --config job.yaml --json",
)
_MOST_LABELS = 60  # in the table; --json has all
TaskOptions: Any = registry.options_for("audit")


def _as_in_train(name: str) -> Any:
    declared = settings.declared(TrainSettings)[name]
    return setting(
        declared.default, declared.help, metavar=declared.metavar, choices=declared.choices
    )


@dataclass(frozen=True)
class Reading:
    """The settings of `train` that decide what its rows are."""

    config: str | None = _as_in_train("config")
    task: str | None = _as_in_train("task")
    model: str = _as_in_train("model")
    lowercase: bool | None = _as_in_train("lowercase")
    seed: int = _as_in_train("seed")
    data: DataSettings = field(default_factory=DataSettings)
    read: ReadSettings = field(default_factory=ReadSettings)
    task_options: TaskOptions = field(default_factory=TaskOptions)


@dataclass(frozen=True)
class Settings(Reading):
    json: bool = setting(False, "print the findings as JSON")


@dataclass(frozen=True)
class _Accepted:
    """So that any training command or job file can be audited as it is."""

    json: bool = setting(False, "")
    training: TrainSettings = field(default_factory=TrainSettings)


def run(argv: Sequence[str]) -> None:
    shown = Settings if {"-h", "--help"} & set(argv) else _Accepted
    given = flags.Parser("audit", shown, ABOUT, EXAMPLES).given(argv)
    chosen = settings.build(Settings, given)
    if chosen.data.train is None:
        raise UsageError("--train is required: the rows to check")
    from trainer.training.prepared_settings import adopted

    with console.collected_warnings() as said:
        task, found = _audit(settings.build(TrainSettings, adopted(given)), "model" in given)
    if launcher.rank() > 0:
        return
    document = {"task": task} | found.to_json(said)
    show(found, json.dumps(document, indent=2) if chosen.json else None)
    if not (said or found.warnings()):
        console.say("No warnings.")


def show(found: Audit, as_json: str | None = None) -> None:
    console.result(as_json or _text(found))
    for warning in found.warnings():
        console.warn(warning)


def _audit(chosen: TrainSettings, model_is_given: bool) -> tuple[str | None, Audit]:
    """The task, and the findings on the rows as training would read them."""
    from trainer.data import audit, sources
    from trainer.models import pretrained
    from trainer.text import wordpiece
    from trainer.training.starting_point import StartingPoint

    for path in filter(None, (chosen.data.train, chosen.data.dev, chosen.data.test)):
        sources.names(path)  # A wrong path fails before the model's files are fetched.
    try:
        model = pretrained.describe(chosen.model.model, chosen.model.lowercase)
    except TrainerError:
        if model_is_given:
            raise
        model = None
        console.warn(
            f"cannot fetch {chosen.model.model}, so lengths and [UNK] go unchecked. Give --model."
        )
    if model:
        model.config.check_length(chosen.data.max_length or 0)
    start = StartingPoint.of(model) if model else StartingPoint(wordpiece.from_pieces())
    if chosen.task is None:
        chosen = settings.changed(chosen, **start.task_settings(chosen))
    found = audit.audit(start.load(chosen))
    return chosen.task, found if model else dataclasses.replace(found, lengths={})


def _text(found: Audit) -> str:
    splits, rows = list(found.examples), found.cells()
    labels = list(dict.fromkeys(label for counts in found.positives.values() for label in counts))
    if labels:
        rows += [[], [f"{found.unit}s with the label", *splits]]
    for label in labels[:_MOST_LABELS]:
        rows.append([label[:40], *(f"{found.positives[name].get(label, 0):,}" for name in splits)])
    if len(labels) > _MOST_LABELS:
        rows.append([f"and {len(labels) - _MOST_LABELS:,} more (see --json)"])
    return table(rows)
