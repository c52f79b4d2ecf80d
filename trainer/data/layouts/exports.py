"""Records as annotation tools nest them, reshaped into columns that a flag can name."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from trainer.data.table import Record, Table, changed

_PRODIGY = {"_input_hash", "_task_hash", "_view_id"}
_ANSWERS = ("accept", "reject", "ignore")


def flattened(table: Table) -> Table:
    """Label Studio's tasks and Prodigy's answers as plain rows. Other tables stay as they are."""
    if not table.sample or not isinstance(first := table.sample[0].values, dict):
        return table
    if isinstance(first.get("data"), dict) and isinstance(first.get("annotations"), list):
        return _label_studio(table)
    if _PRODIGY & first.keys() and first.get("answer") in _ANSWERS:
        return _prodigy(table)
    return table


def _label_studio(table: Table) -> Table:
    """The keys of `data`, and a column for each control of the form; `label`, if there is one."""
    controls = {name for record in table.sample for each in _answers(record) for name in each}

    def flatten(record: Record) -> Record:
        data, answers = record.values.get("data"), _answers(record)
        if not isinstance(data, dict):
            return record._replace(values=None, problem="it has no 'data'")
        if any(each != answers[-1] for each in answers):
            table.warn("annotators disagree on some tasks, where the last one counts.")
        values = {"id": record.values.get("id"), **data, "data": data}
        values["annotations"] = record.values.get("annotations")
        answer = {name: list[Any]() for name in sorted(controls)} | (answers[-1] if answers else {})
        for name, found in answer.items():
            values[name] = found[0] if len(found) == 1 and type(found[0]) is not dict else found
            if len(controls) == 1:
                values["label"] = values[name]
        return record._replace(values=values, unlabelled=None if answers else "no annotation")

    return _mapped(table, "Label Studio", flatten)


def _answers(record: Record) -> list[dict[str, Any]]:
    """For each annotation that counts, what it gives each control: choices, numbers or spans."""
    given = [
        each for each in _objects(record.values, "annotations") if not each.get("was_cancelled")
    ]
    answers: list[dict[str, Any]] = []
    for annotation in [each for each in given if each.get("ground_truth")] or given:
        answers.append({})
        for result in _objects(annotation, "result"):
            if isinstance(value := result.get("value"), dict):
                found = value if "start" in value else value.get(str(result.get("type")))
                members = found if isinstance(found, list) else [found]
                answers[-1].setdefault(str(result.get("from_name")), []).extend(members)
    return answers


def _objects(owner: dict[str, Any], key: str) -> list[dict[str, Any]]:
    members = owner.get(key)
    return [m for m in members if isinstance(m, dict)] if isinstance(members, list) else []


def _prodigy(table: Table) -> Table:
    """Only an accepted row has its labels. Those of a choice are under `accept`."""
    chosen = "accept" in table.titles and not table.find("label")

    def judge(record: Record) -> Record:
        values, answer = record.values, record.values.get("answer")
        values = values | {"label": values.get("accept")} if chosen else values
        unlabelled = f"the answer {answer!r}" if answer in _ANSWERS[1:] else None
        return record._replace(values=values, unlabelled=unlabelled, rejected=answer == "reject")

    return _mapped(table, "Prodigy", judge)


def _mapped(table: Table, tool: str, change: Callable[[Record], Record]) -> Table:
    def records(given: Iterator[Record]) -> Iterator[Record]:
        return (record if record.problem else change(record) for record in given)

    found = table.reshaped(f"{tool}'s {table.form}", records(table.records))
    found.cut = changed(table.cut, records)
    return found
