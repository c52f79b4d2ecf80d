"""Settings are frozen dataclasses, declared once; flags, job files and the docs derive from them.

A command's settings may nest groups (dataclasses with a `TITLE`), but every name is flat and
unique: `learning_rate` is `--learning-rate` on the command line and `learning-rate` in a job file.
"""

from __future__ import annotations

import dataclasses
import difflib
import math
import types
import typing
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from trainer.errors import UsageError

T = TypeVar("T")
REQUIRED: Any = dataclasses.MISSING


def setting(default: Any, help: str, **rules: Any) -> Any:
    """Declare a dataclass field as a setting. `rules` are the optional fields of `Setting`."""
    return dataclasses.field(default=default, metadata={"help": help, **rules})


@dataclass(frozen=True)
class Setting:
    name: str
    group: str
    kind: type  # str, int, float or bool
    repeated: bool  # declared as a tuple: the flag may be given several times
    default: Any
    help: str
    metavar: str | None = None
    choices: tuple[str, ...] = ()
    at_least: float | None = None
    at_most: float | None = None
    above: float | None = None
    below: float | None = None
    path: bool = False  # names something to read, which `submit` may have to upload
    may_change_on_resume: bool = False  # because it does not affect the result
    earlier_default: Any = None  # what runs did before the setting, or its default, existed
    commands: tuple[str, ...] = ()  # those besides `train` that take this option of a task

    @property
    def flag(self) -> str:
        return flag(self.name)

    @property
    def negatable(self) -> bool:
        """Whether it also has a flag that starts with `--no-`."""
        return self.kind is bool and self.default is not False

    def convert(self, value: Any) -> Any:
        """Turn a word from the command line or a value from YAML into a checked value."""
        if self.repeated:
            values = value if isinstance(value, list | tuple) else [value]
            return tuple(self._convert_one(item) for item in values)
        return None if value is None and self.default is None else self._convert_one(value)

    def _convert_one(self, value: Any) -> Any:
        try:
            if isinstance(value, bool) != (self.kind is bool):
                raise ValueError(value)
            if not isinstance(value, str | int | float):
                raise ValueError(value)
            converted = value if self.kind is bool else self.kind(str(value))
            if not self._allows(converted):
                raise ValueError(value)
        except ValueError:
            raise UsageError(f"{self.flag} takes {self._expected()}, not {value!r}") from None
        return converted

    def _allows(self, value: Any) -> bool:
        if self.kind is str:
            return value in self.choices if self.choices else value != ""
        return (
            math.isfinite(value)
            and (self.at_least is None or value >= self.at_least)
            and (self.at_most is None or value <= self.at_most)
            and (self.above is None or value > self.above)
            and (self.below is None or value < self.below)
        )

    def _expected(self) -> str:
        if self.choices:
            return "one of " + ", ".join(self.choices)
        noun = {str: "text", int: "a whole number", float: "a number", bool: "true or false"}
        limits = [("of at least", self.at_least), ("above", self.above)]
        limits += [("at most", self.at_most), ("below", self.below)]
        bounds = " and ".join(f"{word} {limit}" for word, limit in limits if limit is not None)
        return f"{noun[self.kind]} {bounds}".strip()


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def declared(cls: type) -> dict[str, Setting]:
    """Every setting of a dataclass and of the groups nested in it, by name."""
    found: dict[str, Setting] = {}
    for field, hint in _fields(cls):
        if dataclasses.is_dataclass(hint):
            _add(found, declared(hint).values())  # type: ignore[arg-type]
            continue
        origin = typing.get_origin(hint)
        kind = typing.get_args(hint)[0] if origin in (tuple, types.UnionType) else hint
        title = getattr(cls, "TITLE", "General")
        item = Setting(field.name, title, kind, origin is tuple, field.default, **field.metadata)
        _add(found, [item])
    return found


def build(cls: type[T], values: Mapping[str, Any]) -> T:
    """Make checked settings from flat values. Those not given keep their defaults."""
    known = declared(cls)
    arguments: dict[str, Any] = {}
    for field, hint in _fields(cls):
        if dataclasses.is_dataclass(hint):
            arguments[field.name] = build(hint, values)  # type: ignore[arg-type]
        elif field.name in values:
            arguments[field.name] = known[field.name].convert(values[field.name])
        elif field.default is REQUIRED:
            raise UsageError(f"{flag(field.name)} is required: {known[field.name].help}")
    return cls(**arguments)


def flatten(settings: Any) -> dict[str, Any]:
    """The inverse of `build`, with values that JSON and YAML can hold."""
    values: dict[str, Any] = {}
    for field in dataclasses.fields(settings):
        value = getattr(settings, field.name)
        if dataclasses.is_dataclass(value):
            values |= flatten(value)
        else:
            values[field.name] = list(value) if isinstance(value, tuple) else value
    return values


def changed(settings: T, **values: Any) -> T:
    """A copy with some settings replaced, whichever group they are in."""
    return build(type(settings), flatten(settings) | values)


def left_open(settings: Any) -> list[str]:
    """The settings whose value is the trainer's choice, and so may differ in another release."""
    values = flatten(settings)
    return [
        name
        for name, item in declared(type(settings)).items()
        if values[name] == item.default and not (item.path or item.may_change_on_resume)
        if item.default is None or item.earlier_default is not None
    ]


def suggestion(word: str, known: Iterable[str]) -> str:
    """` Did you mean …?`, if `word` is a known word with a typo, or the start of one."""

    def plain(name: str) -> str:
        return name.lstrip("-").lower().replace("_", "-")

    typed, options = plain(word), {plain(option): option for option in known}
    most_typos = 0 if len(typed) < 3 else 1 if len(typed) < 8 else 2
    close = difflib.get_close_matches(typed, options)
    close = [name for name in close if _typos(typed, name) <= most_typos]
    if len(typed) >= 3:
        close += [name for name in options if name.startswith(typed)]
    return f" Did you mean {options[close[0]]}?" if close else ""


def _typos(one: str, other: str) -> int:
    """How many characters of the longer word the other one lacks."""
    blocks = difflib.SequenceMatcher(None, one, other).get_matching_blocks()
    return max(len(one), len(other)) - sum(block.size for block in blocks)


def _add(found: dict[str, Setting], items: Iterable[Setting]) -> None:
    for item in items:
        if found.setdefault(item.name, item) is not item:
            raise UsageError(
                f"{item.flag} is declared twice. If an installed task brings it, that task must "
                "give its option another name."
            )


def _fields(cls: type) -> list[tuple[dataclasses.Field[Any], Any]]:
    hints = typing.get_type_hints(cls)
    return [(field, hints[field.name]) for field in dataclasses.fields(cls)]
