"""What a model was trained to do: all that is needed, beside its weights, to use it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from trainer.data.remembered import Input
from trainer.data.schema import Schema
from trainer.errors import UsageError
from trainer.models.embedding import Recipe
from trainer.tasks import registry
from trainer.tasks.spec import TaskSpec

_COMMON = ("task", "head", "labels", "max_length", "window_overlap", "label_names", "input")
_PACKAGE = "task_package"


@dataclass(frozen=True)
class Card:
    task: str
    head: str
    labels: tuple[str, ...]
    max_length: int
    window_overlap: int | None = None
    label_names: tuple[str, ...] = ()  # what reports call each label, where labels are codes
    input: Mapping[str, Any] = field(default_factory=dict)  # a `remembered.Input`
    details: Mapping[str, Any] = field(default_factory=dict)  # JSON values that only its task reads
    tuned: Mapping[str, Any] = field(default_factory=dict)  # on dev, for one set of weights

    @property
    def spec(self) -> TaskSpec:
        return registry.find(self.task)

    @property
    def labels_are_listed(self) -> bool:
        """Whether the user chose the order of the labels, by --labels."""
        return bool(self.input.get("numbered"))

    @property
    def recipe(self) -> Recipe | None:
        """How the model makes a vector of a text, if its task trained it to."""
        document = self.details.get(Recipe.KEY)
        return Recipe.from_json(document) if document else None

    def schema(self, options: Any = None) -> Schema:
        """The schema of the rows that the model reads. `options` are a command's task options."""
        spec = self.spec
        schema: Schema = spec.schema_class().for_model(
            self.labels, self.details, spec.own_options(options)
        )
        return replace(schema, trained_on=Input.from_json(self.input))

    def with_details(self, **details: Any) -> Card:
        return replace(self, details={**self.details, **details})

    def to_json(self) -> dict[str, Any]:
        """The content of `trainer.json`. What is `tuned` is stored with the weights."""
        package = {_PACKAGE: self.spec.package} if self.spec.package else {}
        return {name: getattr(self, name) for name in _COMMON} | package | dict(self.details)

    @classmethod
    def from_json(cls, document: Mapping[str, Any], where: str) -> Card:
        try:
            _check_installed(document["task"], document.get(_PACKAGE), where)
            common = {name: document[name] for name in _COMMON if name in document}
            common |= {
                name: tuple(common[name]) for name in ("labels", "label_names") if name in common
            }
            skipped = (*_COMMON, _PACKAGE, "format_version")
            details = {k: v for k, v in document.items() if k not in skipped}
            card = cls(**common, details=details)
            if card.head not in card.spec.heads:
                raise KeyError(card.head)
            card.schema()  # It reads the details, and so finds damage to them now.
        except (KeyError, TypeError) as error:
            raise UsageError(f"{where} is damaged, or from a later release ({error})") from None
        return card


def _check_installed(task: str, package: str | None, where: str) -> None:
    if package and task not in registry.installed():
        raise UsageError(
            f"{where} is of a model for --task {task}, which is not installed. Install the package "
            f"{package}, which brings that task."
        )
