"""Runs side by side: the settings in which they differ, and their scores."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from trainer import formats, storage
from trainer.errors import UsageError
from trainer.report import scores
from trainer.report.table import table
from trainer.settings import flag

_SPLITS = ("dev", "test")
_BESIDE_THE_POINT = ("output", "overwrite", "config")
_FACTS = ("status", "steps", "best_step", "world_size", "device", "examples_per_second")


@dataclass(frozen=True)
class Run:
    path: str
    settings: dict[str, Any]
    fingerprints: dict[str, str]
    summary: dict[str, Any]

    def rows_of(self, split: str) -> Any:
        """A key that is equal for runs that scored the same rows in this split."""
        if split in self.fingerprints:
            return self.fingerprints[split]
        return self.fingerprints["train"], *map(self.settings.get, ("seed", "dev_fraction"))


def read(path: str) -> Run:
    config = _document(path, "config.json")
    if not all(isinstance(config.get(key), dict) for key in ("settings", "fingerprints")):
        raise UsageError(
            f"{path} is not a run folder: it has no config.json with a run's settings. "
            "Give the --output of a training."
        )
    formats.check("run folder", config, storage.join(path, "config.json"))
    if summary := _document(path, "summary.json"):
        formats.check("run folder", summary, storage.join(path, "summary.json"))
    finished = summary or {"status": "unfinished"}
    return Run(path, config["settings"], config["fingerprints"], finished)


def differences(runs: Sequence[Run]) -> dict[str, list[Any]]:
    """Each setting that differs. A file that changed under one name shows its fingerprint."""
    found = {}
    for name in dict.fromkeys(name for run in runs for name in run.settings):
        values = [run.settings.get(name) for run in runs]
        contents = [run.fingerprints.get(name) for run in runs]
        if name == "model" and len({run.settings.get("layers") for run in runs}) > 1:
            contents = [None] * len(runs)  # Its fingerprint covers only the layers that were kept.
        if len(set(zip(map(str, values), contents, strict=True))) > len(set(map(str, values))):
            values = [v and f"{v} ({str(c)[:8]})" for v, c in zip(values, contents, strict=True)]
        if name not in _BESIDE_THE_POINT and any(value != values[0] for value in values):
            found[name] = values
    return found


def warnings(runs: Sequence[Run]) -> Iterator[str]:
    for split in _SPLITS:
        scored = [run for run in runs if run.summary.get(split)]
        if len({(run.rows_of(split), run.summary[split].get("passages")) for run in scored}) > 1:
            yield f"the runs have different {split} data, so their {split} scores do not compare."


def to_json(runs: Sequence[Run]) -> dict[str, Any]:
    return {
        "runs": [run.path for run in runs],
        "settings": differences(runs),
        "summaries": [run.summary for run in runs],
        "warnings": list(warnings(runs)),
    }


def text(runs: Sequence[Run]) -> str:
    blocks = [
        [[flag(name), *map(_cell, values)] for name, values in differences(runs).items()],
        [[name, *(_cell(run.summary.get(name)) for run in runs)] for name in _FACTS],
    ]
    for split in _SPLITS:
        scored = [run.summary.get(split) or {} for run in runs]
        blocks.append(_block(split, [_figures(result) | _marks(result) for result in scored]))
        if any(result.get("unseen") for result in scored):
            unseen = [_figures(result.get("unseen") or result) for result in scored]
            blocks.append(_block(f"{split} unseen", unseen))
    rows = [["", *_names(runs)]]
    for block in filter(None, blocks):
        rows += [[], *block]
    return table(rows)


def _block(title: str, columns: list[dict[str, str]]) -> scores.Cells:
    names = dict.fromkeys(name for column in columns for name in column)
    return [[f"{title} {name}", *(column.get(name, "-") for column in columns)] for name in names]


def _figures(result: scores.Scores) -> dict[str, str]:
    if not result:
        return {}
    cells = {"rows": f"{result['examples']:,}"}
    cells |= {name: f"{value:.4f}" for name, value in scores.metrics(result).items()}
    if found := result.get("interval"):
        cells[f"{found['metric']}, {found['level']:.0%} interval"] = scores.interval(result)
    return cells


def _marks(result: scores.Scores) -> dict[str, str]:
    counts = {"rows seen in training": result.get("seen_examples")}
    counts |= {f"rows that chose the {what}": n for what, n in (result.get("chose") or {}).items()}
    counts["absent labels"] = sum(entry["absent"] for entry in result.get("per_label", {}).values())
    return {name: f"{number:,}" for name, number in counts.items() if number}


def _names(runs: Sequence[Run]) -> list[str]:
    """The paths, without the folders that all have in common."""
    paths = [run.path.rstrip("/").split("/") for run in runs]
    while all(len(path) > 1 and path[0] == paths[0][0] for path in paths):
        paths = [path[1:] for path in paths]
    return ["/".join(path) for path in paths]


def _cell(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(map(str, value)) or "-"
    return "-" if value is None else f"{value:g}" if type(value) is float else str(value)


def _document(folder: str, name: str) -> dict[str, Any]:
    path = storage.join(folder, name)
    return formats.json_object(storage.read_bytes(path), path) if storage.exists(path) else {}
