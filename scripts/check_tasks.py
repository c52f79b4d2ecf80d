"""Fail if code outside `trainer/tasks/` asks which task it runs: `python scripts/check_tasks.py`.

Such code should ask the `Task`, its `Scorer` or its `Schema`, so that a new task is one new folder.
"""

from __future__ import annotations

import ast
import sys
from collections.abc import Iterator
from pathlib import Path

PACKAGE = Path(__file__).parents[1] / "trainer"
# The modules of `trainer.tasks` that describe every task alike, and the names that it exports.
INTERFACE = {
    "base",
    "card",
    "drift",
    "exporter",
    "head_match",
    "inference",
    "mining",
    "row_blocks",
    "predictions",
    "published",
    "registry",
    "scorer",
    "signature",
    "spec",
    "TaskSpec",
    "setting",
}
_IDENTITY = {"task", "head"}
_TASKS_OWN = {"task_options", "options"}


def problems(package: Path) -> Iterator[str]:
    """One line for each place in the package that singles out a task.

    A migration may: the tasks of an old format are known.
    """
    for path in sorted(package.rglob("*.py")):
        if path.relative_to(package).parts[0] in ("tasks", "migrations"):
            continue
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.stmt | ast.expr) and (problem := _problem(node)):
                yield f"{path.relative_to(package.parent)}:{node.lineno}: {problem}"


def _problem(node: ast.stmt | ast.expr) -> str | None:
    match node:
        case ast.Import(names=names) if any(_is_one_task(name.name) for name in names):
            return "imports the code of particular tasks"
        case ast.ImportFrom(module=str(module), names=names) if any(
            _is_one_task(f"{module}.{name.name}") for name in names
        ):
            return "imports the code of particular tasks"
        case ast.Compare(left=left, comparators=others) if any(
            map(_is_identity, [left, *others])
        ) and any(map(_is_literal, [left, *others])):
            return "tests the name of a task or a head"
        case ast.Match(subject=key) | ast.Subscript(slice=key) if _is_identity(key):
            return "chooses by the name of a task or a head"
        case ast.Attribute(value=owner) if (
            _name(owner) in _TASKS_OWN
            and isinstance(owner, ast.Attribute)
            and _name(owner.value) in ("settings", "task", "chosen")
        ):
            return "reads an option of a task"
        case ast.Attribute(attr="details", value=owner) if _name(owner) == "card":
            return "reads the details that a task keeps in its card"
    return None


def _is_one_task(module: str) -> bool:
    parts = module.split(".")
    return parts[:2] == ["trainer", "tasks"] and len(parts) > 2 and parts[2] not in INTERFACE


def _name(node: ast.expr) -> object:
    """The last name in `x`, `a.x` or `a["x"]`."""
    match node:
        case ast.Name(id=name) | ast.Attribute(attr=name):
            return name
        case ast.Subscript(slice=ast.Constant(value=key)):
            return key
    return None


def _is_identity(node: ast.expr) -> bool:
    """A variable that is just called `head` is often something else."""
    return _name(node) in _IDENTITY and not (isinstance(node, ast.Name) and node.id == "head")


def _is_literal(node: ast.expr) -> bool:
    """A string, a collection of strings, or a constant's name."""
    if isinstance(node, ast.Tuple | ast.List | ast.Set):
        return any(map(_is_literal, node.elts))
    if isinstance(node, ast.Constant):
        return isinstance(node.value, str)
    return str(_name(node)).isupper()


if __name__ == "__main__":
    sys.exit("\n".join(problems(PACKAGE)) or None)
