"""Job files: YAML whose keys are flag names without the leading dashes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import yaml

from trainer import formats, settings, storage
from trainer.cli.training_arguments import hint
from trainer.errors import UsageError


def read(path: str, declared: Mapping[str, settings.Setting]) -> dict[str, Any]:
    entries = _entries(path)
    versions = [value for key, value, _ in entries if key.replace("-", "_") == "format_version"]
    formats.check("job file", {"format_version": versions[0] if versions else 1}, path)
    values: dict[str, Any] = {}
    for key, value, line in entries:
        name = key.replace("-", "_")
        try:
            if name == "format_version":
                continue
            if name not in declared or name == "config":
                raise UsageError(f"unknown setting {key!r}.{hint(key, declared)}")
            if name in values:
                raise UsageError(f"{key} is set twice. Remove one of the two lines.")
            values[name] = declared[name].convert(value)
        except UsageError as error:
            raise UsageError(f"{path}, line {line}: {error}") from None
    return values


def merge(from_file: dict[str, Any], from_flags: dict[str, Any]) -> dict[str, Any]:
    """Flags win, also where the file says the same thing another way."""
    if "epochs" in from_flags:
        from_file = {name: value for name, value in from_file.items() if name != "max_steps"}
    return from_file | from_flags


def _entries(path: str) -> list[tuple[str, Any, int]]:
    """The key, value and line of each entry."""
    data = storage.read_bytes(path)
    try:
        loader = yaml.SafeLoader(data)
        root = loader.get_single_node()
        if not isinstance(root, yaml.MappingNode):
            raise UsageError(f"{path} is not a job file: write lines such as `batch-size: 32`")
        return [
            (str(key.value), loader.construct_object(value, deep=True), key.start_mark.line + 1)
            for key, value in root.value
        ]
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise UsageError(f"{path}{line}: not valid YAML: {error.problem}") from None
    except (yaml.YAMLError, RecursionError, ValueError):
        raise UsageError(f"{path} is not a job file: save it as YAML text in UTF-8") from None
