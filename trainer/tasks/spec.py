"""What a task declares about itself before any of its heavy code is imported."""

from __future__ import annotations

import pkgutil
from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any

from trainer.settings import setting

POOLED_HEADS = ("mean", "cls", "rcnn", "rcnn-att")


@dataclass(frozen=True)
class NoOptions:
    """The options of a task that has none."""


@dataclass(frozen=True)
class LabelOptions:
    """Options for rows with named labels. `labelled.LabelledTask` applies them."""

    oversample: int = setting(
        1,
        "oversample rows with rare labels, so that each appears up to N times in an epoch",
        at_least=1,
    )
    label_names: str | None = setting(
        None,
        "a file of display names for reports, one for each line of --labels",
        metavar="FILE",
        path=True,
    )
    calibrate: bool = setting(
        True,
        "scale the output layer on dev, so that a score is the chance that its label is right",
        earlier_default=False,
    )


@dataclass(frozen=True, kw_only=True)
class TaskSpec:
    """What an entry point of the group `trainer.tasks` names. The entry point's name is --task."""

    task: str  # "module:class" of a subclass of `base.Task`
    schema: str  # "module:class" of a `data.schema.Schema`, whose module needs no TensorFlow
    metrics: tuple[str, ...]  # those that can choose the best model, the headline one first
    lower_is_better: tuple[str, ...] = ()  # of those metrics
    heads: tuple[str, ...] = POOLED_HEADS  # the default first
    head_learning_rate: float | None = 3e-3  # a new head's default, if above --learning-rate
    steps: int = 500  # A run on few rows gets more epochs, to come nearer to so many steps.
    options: type = NoOptions  # a frozen dataclass of `setting` fields, each of which is a flag
    check: Callable[[Any, str], None] | None = None  # raises if options and head do not agree
    # The options that go with a kept head, from its `Card` and the training `Split`.
    inherit: Callable[[Any, Any], dict[str, Any]] | None = None
    same_head: tuple[str, ...] = ()  # other tasks whose models it trains on as if they were its own
    distils: bool = False  # True if its task is a `base.Student`, which --teacher needs
    predicts: bool = True  # False if it only prepares a model for further training
    recognise: str | None = None  # "module:function" that knows its models; see `published`
    package: str | None = None  # the distribution that brings it, which the registry fills in

    @property
    def option_names(self) -> list[str]:
        return [field.name for field in fields(self.options)]

    def own_options(self, given: Any = None) -> Any:
        """Its `options`, picked from a command's options for all tasks; or else its defaults."""
        names = [name for name in self.option_names if hasattr(given, name)]
        return self.options(**{name: getattr(given, name) for name in names})

    def task_class(self) -> Any:
        return pkgutil.resolve_name(self.task)

    def schema_class(self) -> Any:
        return pkgutil.resolve_name(self.schema)
