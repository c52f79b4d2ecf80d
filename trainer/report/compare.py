"""Runs side by side: the settings in which they differ, and their scores."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from typing import Any

from trainer import console, storage
from trainer.report import scores
from trainer.report.ranking import Group, Ranking, shown
from trainer.report.runs import Run, of_sweep, read
from trainer.report.table import table
from trainer.settings import flag

_SPLITS = ("dev", "test")
_BESIDE_THE_POINT = ("output", "overwrite", "config")
_FACTS = ("status", "steps", "best_step", "world_size", "device", "examples_per_second")


def read_all(paths: Sequence[str]) -> list[Run]:
    """The runs in these folders. A sweep's folder stands for all its runs."""
    runs: list[Run] = []
    for path in paths:
        planned = of_sweep(path)
        begun = [run for run in planned if storage.exists(storage.join(run, "config.json"))]
        runs += map(read, begun or [path])
        if missing := len(planned) - len(begun):
            console.warn(f"{path} lacks {console.count(missing, 'run')} that never began to train.")
    return runs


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


def grouped(runs: Sequence[Run], harmless: Collection[str]) -> list[Group]:
    """Runs that differ only in their seed and fold form a group. A repeated run counts once.

    They may also differ in the `harmless` settings, which do not affect a result, unless such a
    setting is all that tells two runs apart.
    """
    members = _gathered(runs, harmless)
    if any(len({run.repeat for run in alike}) < len(alike) for alike in members):
        harmless, members = (), _gathered(runs, ())
    firsts = [alike[0] for alike in members]
    names = {name for run in firsts for name in _unlike(run, firsts[0], harmless)}
    values = {name: found for name, found in differences(firsts).items() if name in names}
    groups = []
    for at, alike in enumerate(members):
        distinct = list({run.repeat: run for run in alike}.values())
        settings = {name: found[at] for name, found in values.items()}
        groups.append(Group(settings, [run.path for run in distinct], distinct))
    return groups


def warnings(runs: Sequence[Run], groups: Sequence[Group]) -> Iterator[str]:
    for split in _SPLITS:
        if len({run.rows_of(split) for run in runs if run.summary.get(split)}) > 1:
            paired = split == "dev" and 1 < len(groups) < len(runs) and Ranking(groups).best
            yield (
                f"the runs have different {split} data, so their {split} scores do not compare"
                + (
                    " across seeds or folds. The settings are compared on equal rows."
                    if paired
                    else "."
                )
            )


def to_json(runs: Sequence[Run], groups: Sequence[Group]) -> dict[str, Any]:
    return {
        "runs": [run.path for run in runs],
        "settings": differences(runs),
        "summaries": [run.summary for run in runs],
        "warnings": list(warnings(runs, groups)),
    } | Ranking(groups).to_json("groups")


def text(runs: Sequence[Run], groups: Sequence[Group]) -> str:
    """A column for each run, and then a line for each setting if some have several runs."""
    repeated = any(len(group.runs) > 1 for group in groups)
    return _columns(runs) + (f"\n\n{Ranking(groups).text()}" if repeated else "")


def _gathered(runs: Sequence[Run], ignored: Collection[str]) -> list[list[Run]]:
    members: list[list[Run]] = []
    for run in runs:
        if home := next((alike for alike in members if not _unlike(run, alike[0], ignored)), None):
            home.append(run)
        else:
            members.append([run])
    return members


def _unlike(one: Run, other: Run, ignored: Collection[str]) -> set[str]:
    """The settings that make two runs more than repeats. Files count by their content."""
    mine, theirs = (run.settings | run.fingerprints for run in (one, other))
    names = {name for name in mine.keys() | theirs.keys() if mine.get(name) != theirs.get(name)}
    # An epoch's length depends on how many rows the seed or the fold has held out.
    if all(r.settings.get("eval_every") == r.config.get("steps_per_epoch") for r in (one, other)):
        names.discard("eval_every")
    # So may whatever else the trainer chose for both.
    names -= set(one.config.get("automatic", ())) & set(other.config.get("automatic", ())) - {
        "task"
    }
    return names - {"seed", "fold", *_BESIDE_THE_POINT, *ignored}


def _columns(runs: Sequence[Run]) -> str:
    blocks = [
        [[flag(name), *map(shown, values)] for name, values in differences(runs).items()],
        [[name, *(shown(run.summary.get(name)) for run in runs)] for name in _FACTS],
    ]
    for split in _SPLITS:
        scored = [run.summary.get(split) or {} for run in runs]
        blocks.append(_block(split, [_figures(result) | _marks(result) for result in scored]))
        if any("all_rows" in result for result in scored):
            whole = [_figures(result.get("all_rows", result)) for result in scored]
            blocks.append(_block(f"{split}, all rows:", whole))
    rows = [["", *short_names(runs)]]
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
    if found := result.get("calibration"):
        cells["calibration error"] = f"{found['error']:.4f}"
    if found := result.get("abstention"):
        cells["rows answered"] = f"{found['answered']:.1%}"
    return cells


def _marks(result: scores.Scores) -> dict[str, str]:
    counts = {"rows seen in training": result.get("seen_examples")}
    counts |= {f"rows that chose the {what}": n for what, n in (result.get("chose") or {}).items()}
    counts["absent labels"] = sum(entry["absent"] for entry in result.get("per_label", {}).values())
    return {name: f"{number:,}" for name, number in counts.items() if number}


def short_names(runs: Sequence[Run]) -> list[str]:
    """The paths, without the folders that all have in common."""
    paths = [run.path.rstrip("/").split("/") for run in runs]
    while all(len(path) > 1 and path[0] == paths[0][0] for path in paths):
        paths = [path[1:] for path in paths]
    return ["/".join(path) for path in paths]
