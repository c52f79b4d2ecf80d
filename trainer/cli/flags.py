"""Turn a command line, and the job file that it names, into a command's settings."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence
from typing import Any, NoReturn, TypeVar

from trainer import launcher, settings
from trainer.cli.training_arguments import hint
from trainer.errors import FlagError, UsageError

T = TypeVar("T")


class Parser(argparse.ArgumentParser):
    """The flags of one command, made from the dataclass that declares its settings."""

    def __init__(self, command: str, cls: type, about: str, examples: Sequence[str] = ()) -> None:
        super().__init__(
            prog=f"trainer {command}",
            usage="%(prog)s [flags]",
            description=about,
            epilog="\n  ".join(["examples:", *examples]) if examples else None,
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )
        self.declared = settings.declared(cls)
        titles = dict.fromkeys(item.group for item in self.declared.values())
        groups = {title: self.add_argument_group(title) for title in titles}
        for item in self.declared.values():
            groups[item.group].add_argument(item.flag, **_argument(item))

    def given(self, argv: Sequence[str]) -> dict[str, Any]:
        """The checked values that the command line sets, over those of its `--config` file."""
        found, unknown = self.parse_known_args(argv)
        if unknown:
            self._refuse([word.partition("=")[0] for word in unknown])
        values = vars(found)
        try:
            for name in values.keys() & self.declared.keys():
                values[name] = self.declared[name].convert(values[name])
        except UsageError as error:
            self.error(str(error))
        if "config" not in values:
            return values
        from trainer.cli import job_file  # YAML and storage are slow to import.

        return job_file.merge(job_file.read(values["config"], self.declared), values)

    def _refuse(self, words: list[str]) -> NoReturn:
        """Name every unknown flag at once, since a command pasted from elsewhere has many."""
        lines = []
        for word in dict.fromkeys([words[0], *(word for word in words if word.startswith("--"))]):
            kind, flag = ("flag", word) if word.startswith("-") else ("argument", f"--{word}")
            lines.append(f"unknown {kind} {word}.{hint(flag, self.declared)}")
        self.error("\n  ".join(lines))

    def error(self, message: str) -> NoReturn:
        stop = "" if message.endswith((".", "?")) else "."
        raise FlagError(f"{message}{stop} See `{self.prog} --help`.")

    def print_help(self, file: Any = None) -> None:
        if launcher.rank() == 0:
            super().print_help(file or sys.stdout)


def parse(
    command: str, cls: type[T], argv: Sequence[str], about: str, examples: Sequence[str] = ()
) -> T:
    return settings.build(cls, Parser(command, cls, about, examples).given(argv))


def parse_with_operand(
    command: str,
    cls: type[T],
    argv: Sequence[str],
    about: str,
    examples: Sequence[str],
    **operand: str,
) -> tuple[T, Any]:
    """The settings, and the words that are no flag, which `operand` describes to argparse."""
    parser = Parser(command, cls, about, examples)
    shape = {"?": "[{0}]", "+": "{0} [{0} ...]"}.get(operand.get("nargs", ""), "{0}")
    parser.usage = f"%(prog)s {shape.format(operand['metavar'])} [flags]"
    parser.add_argument("operand", **operand)  # type: ignore[arg-type]
    given = parser.given(argv)
    return settings.build(cls, given), given["operand"]


def _argument(item: settings.Setting) -> dict[str, Any]:
    note = ""
    if item.default is settings.REQUIRED:
        note = " (required)"
    elif item.default not in (None, ()) and item.default is not False:
        note = f" (default: {item.default})"
    common = {"default": argparse.SUPPRESS, "help": (item.help + note).replace("%", "%%")}
    if item.kind is bool:
        action = argparse.BooleanOptionalAction if item.negatable else "store_true"
        return common | {"action": action}
    fallback = {int: "N", float: "X"}.get(item.kind, "TEXT")
    metavar = "{" + ",".join(item.choices) + "}" if item.choices else item.metavar or fallback
    return common | {"metavar": metavar, "action": "append" if item.repeated else "store"}
