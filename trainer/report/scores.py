"""Stored scores as cells and sentences, alike in the terminal and in `report.html`."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from trainer.console import count
from trainer.report.table import table
from trainer.text.cleaning import printable

Scores = dict[str, Any]  # one split's, from `inference.scoring.score`
Cells = list[list[str]]  # the first row is the header

_CHOICES = {"step": "the best step", "thresholds": "the thresholds", "threshold": "the threshold"}
_BESIDE = {
    "self_tuned": "self-tuned",
    "untrained": "untrained",
    "linear_baseline": "linear",
    "baseline": "baseline",
}
_TERMINAL_COLUMNS = 100


def metrics(scores: Scores) -> dict[str, float]:
    return {name: value for name, value in scores.items() if type(value) is float}


def views(scores: Scores) -> dict[str, Scores]:
    """By the end of their titles: the scores that count and, where some rows leak, those of all."""
    whole = scores.get("all_rows", scores)
    if whole["examples"] == scores["examples"]:
        return {"": scores}
    return {", unseen rows": scores, ", all rows": whole}


def interval(scores: Scores) -> str:
    found = scores.get("interval")
    return f"{found['low']:.4f} to {found['high']:.4f}" if found else "-"


def overview(splits: Mapping[str, Scores]) -> Cells:
    shown: dict[str, Scores] = {}
    for name, scores in splits.items():
        shown |= {name + rows: view for rows, view in views(scores).items()}
        for key, title in _BESIDE.items():
            having = ((rows, view) for rows, view in views(scores).items() if key in view)
            shown |= {f"{name}, {title}{rows}": view[key] for rows, view in having}
    names = list(dict.fromkeys(name for view in shown.values() for name in metrics(view)))
    some = next((view["interval"] for view in shown.values() if view.get("interval")), None)
    cells = [
        ["", "rows", *names, f"{some['level']:.0%} interval of {some['metric']}" if some else ""]
    ]
    for title, view in shown.items():
        figures = (f"{view[name]:.4f}" if name in view else "-" for name in names)
        cells.append([title, f"{view['examples']:,}", *figures, interval(view)])
    return cells if some else [row[:-1] for row in cells]


def notes(splits: Mapping[str, Scores]) -> list[str]:
    """What to know in reading the `overview`. What holds for several splits is said once."""
    first, found = next(iter(splits.values())), []
    if label := first.get("positive_label"):
        names = [name for name in ("f1", "roc_auc", "average_precision") if name in first]
        found += [f"The positive label, for {', '.join(names)}, is {label}."] * bool(names)
    if baseline := first.get("baseline"):
        found.append(f"The baseline ignores the text and always predicts {baseline['predicts']}.")
    if linear := first.get("linear_baseline"):
        found.append(f"The linear baseline predicts {linear['predicts']}.")
    found += [note for name, scores in splits.items() for note in caveats(name, scores)]
    return list(dict.fromkeys(map(printable, [*found, *_trust(splits)])))


def _trust(splits: Mapping[str, Scores]) -> Iterator[str]:
    """How far the scores can be believed, and what abstaining gives."""
    if found := {name: its for name, s in splits.items() if (its := s.get("calibration"))}:
        errors = " and ".join(
            f"{its['error']:.3f} on {name}" + " (cross-fitted)" * its["cross_fitted"]
            for name, its in found.items()
        )
        applied = any(its["applied"] for its in found.values())
        yield f"The calibration error is {errors}{', after calibrating' * applied}."
    found = {name: its for name, s in splits.items() if (its := s.get("abstention"))}
    for name, its in found.items():
        promise = (
            f"a precision of {its['target_precision']:g} with {its['confidence']:.0%} confidence"
        )
        if "rows_needed" not in its:
            right = "" if its["precision"] is None else f", and {its['precision']:.1%} are right"
            yield f"The model abstains below a score of {its['threshold']:.4f}, for {promise}."
            yield f"It answers {its['answered']:.1%} of the {name} rows{right}."
            continue
        yield f"The model abstains on every row, since dev cannot promise {promise}."
        if rows := its["rows_needed"]:
            yield f"About {rows:,} rows in dev would do, or else a lower --target-precision."
        else:
            yield "Even its surest answers fall short: lower --target-precision, or train further."


def caveats(name: str, scores: Scores) -> Iterator[str]:
    """Each reason why the scores of the rows called `name` may be overestimates, or mislead."""
    whole, seen = scores.get("all_rows", scores), scores.get("seen_examples")
    total = whole["examples"]
    if remark := scores.get("remark"):
        yield f"In {name}, {remark}."
    for metric, value in list(metrics(scores).items())[:1]:
        if value < scores.get("untrained", {}).get(metric, -math.inf):
            yield f"The untrained model has a higher {metric} on {name}: training made it worse."
        if value <= scores.get("baseline", {}).get(metric, -math.inf):
            yield f"The model does not beat the baseline's {metric} on {name}."
        if value < scores.get("linear_baseline", {}).get(metric, -math.inf):
            yield f"The model loses to the linear baseline's {metric} on {name}."
            yield "Try a larger --model that knows the language, more --epochs, or more rows."
    if left_out := scores.get("left_out"):
        yield f"The {name} scores lack {count(left_out, 'row')}, left out as bad or unlabelled."
    if seen == total:
        yield f"The model was trained on every {name} row: this says nothing about new texts."
    elif seen:
        yield (
            f"The model was trained on {seen:,} of the {total:,} {name} rows "
            f"({seen / total:.1%}). The unseen rows give the headline."
        )
    chose = dict(whole.get("chose") or {})
    if "cross_tuned" in scores:
        chose = {"step": chose["step"]} if "step" in chose else {}
        yield (
            f"The {name} scores are cross-tuned: each half of the documents gets the other half's "
            "thresholds."
        )
        yield "Self-tuned scores use the model's own thresholds, which these rows chose."
    for rows in dict.fromkeys(chose.values()):
        what = " and ".join(
            _CHOICES.get(choice, choice) for choice in chose if chose[choice] == rows
        )
        yield (
            f"The {name} rows chose {what}, so their scores are optimistic."
            if rows == total
            else f"{rows:,} of the {total:,} {name} rows helped to choose {what}."
        )
    for ending, view in views(scores).items():
        if absent := [entry for entry in view.get("per_label", {}).values() if entry["absent"]]:
            yield (
                f"{name}{ending}: {count(len(absent), 'label')} in neither the truth nor the "
                f"predictions (each {absent[0]['note'].removeprefix('absent: ')})."
            )


def per_label(name: str, scores: Scores, most: int | None = None) -> Cells:
    """A table of each label's scores. Of more than `most` labels, those with the lowest F1."""
    entries = scores["per_label"]
    weakest = set(sorted(entries, key=lambda k: (entries[k]["absent"], entries[k]["f1"]))[:most])
    counted = f"unseen {name}" if len(views(scores)) > 1 else name
    tuned = ["threshold"] if any("threshold" in entry for entry in entries.values()) else []
    cells = [["label", "precision", "recall", "F1", "train", counted, *tuned, "note"]]
    for label, entry in entries.items():
        if label in weakest:
            trained = "?" if entry["train_support"] is None else f"{entry['train_support']:,}"
            row = [called(label, entry), *_rates(entry), trained, f"{entry['support']:,}"]
            if tuned:
                row.append(f"{entry['threshold']:.3f}" if "threshold" in entry else "-")
            cells.append([*row, entry["note"] or ""])
    return cells


def per_column(scores: Scores, title: str = "column") -> Cells:
    """A table of the scores in each column of labels. Empty unless there are several."""
    entries, names = scores.get("per_column", {}), ("f1", "precision", "recall", "accuracy")
    rows = [[column, *(f"{row[name]:.4f}" for name in names)] for column, row in entries.items()]
    return [[title, *names], *rows] if len(rows) > 1 else []


def pairs(confused: Sequence[tuple[tuple[str, str], int]], scores: Scores) -> Cells:
    """A table of true labels, and what each is taken for. Empty if none is confused."""
    entries, cells = scores.get("per_label", {}), []
    for (true, predicted), rows in confused:
        names = (called(label, entries[label]) for label in (true, predicted))
        cells.append([*names, f"{rows:,}", f"{rows / entries[true]['support']:.0%}"])
    return cells and [["label", "taken for", "rows", "of the label's"], *cells]


def called(label: str, entry: dict[str, Any]) -> str:
    return f"{label} {entry['name']}" if "name" in entry else label


def rules(scores: Scores) -> Cells:
    cells = [["rule for", "line", "fired", "precision", "effect on score", "pattern"]]
    for rule in scores["rules"]:
        precision = "-" if rule["precision"] is None else f"{rule['precision']:.3f}"
        figures = (str(rule["line"]), f"{rule['fired']:,}", precision, f"{rule['effect']:+.4f}")
        label = called(rule["label"], scores["per_label"][rule["label"]])
        cells.append([label, *figures, rule["pattern"][:60]])
    return cells


def text(splits: Mapping[str, Scores], most_labels: int | None = None) -> str:
    """The first split's labels, then every split's scores and what qualifies them."""
    parts = []
    name, first = next(iter(splits.items()))
    if first.get("per_label"):
        cells = per_label(name, first, most_labels)
        more = len(first["per_label"]) - (len(cells) - 1)
        rest = f"\n(the lowest F1s; the report has {count(more, 'more label')})" if more else ""
        parts.append(table(cells, left=(0, len(cells[0]) - 1)) + rest)
    if first.get("rules"):
        parts.append(table(rules(first), left=(0, 5)))
    columns = (per_column(scores, f"{name}, column") for name, scores in splits.items())
    parts += [table(cells) for cells in columns if cells]
    return "\n\n".join([*parts, "\n".join([_wrapped(overview(splits)), *notes(splits)])])


def _wrapped(cells: Cells) -> str:
    """The overview. Its last metrics move to a second table if a terminal would break its lines."""
    end = kept = len(cells[0]) - ("interval" in cells[0][-1])
    while True:
        first = table([row[:kept] + row[end:] for row in cells])
        if kept <= 3 or max(map(len, first.splitlines())) <= _TERMINAL_COLUMNS:
            break
        kept -= 1
    rest = [row[:1] + row[kept:end] for row in cells if set(row[kept:end]) - {"-"}]
    return f"{first}\n\n{table(rest)}" if rest else first


def _rates(entry: dict[str, Any]) -> list[str]:
    return ["-" if entry["absent"] else f"{entry[k]:.3f}" for k in ("precision", "recall", "f1")]
