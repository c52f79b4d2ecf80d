"""What a run says before its first step and after its last."""

from __future__ import annotations

import shlex
from collections.abc import Iterator
from typing import Any

from trainer import console, storage
from trainer.console import count, say
from trainer.data.audit import Audit
from trainer.data.settings import ReadSettings
from trainer.inference.seen_texts import SeenTexts
from trainer.report import page, scores
from trainer.settings import declared, flag, flatten
from trainer.tasks import registry
from trainer.training.job import Job
from trainer.training.settings import OptimiserSettings

_FEWEST_ROWS_FOR_A_GPU = 8
_MOST_LABELS = 30  # in the closing table; the report has all


def plan(job: Job, output: str, audit: Audit, seen_texts: SeenTexts) -> None:
    settings, corpus, config = job.settings, job.corpus, job.config
    optimiser, metric = settings.optimiser, job.task.scorer.title(job.metric)
    frozen, commit = settings.model.freeze_layers, job.pretrained.location.commit
    say(
        f"Model: {settings.model.model}{f' (commit {commit[:7]})' if commit else ''}, "
        f"{count(config.num_hidden_layers, 'layer')} of width "
        f"{config.hidden_size}, {'uncased' if job.pretrained.vocabulary.lowercase else 'cased'}, "
        f"head {job.task.card.head}"
        + ("" if frozen is None else f"; embeddings and {count(frozen, 'layer')} frozen")
    )
    sizes = (count(len(split), f"{name} row") for name, split in corpus.splits.items())
    labels = f", {count(len(corpus.labels), 'label')}" if corpus.labels else ""
    say(f"Data: {', '.join(sizes)}; {settings.task}{labels}")
    if extra := job.plan.rows_per_epoch - sum(map(len, job.training_splits.values())):
        say(f"Oversampling adds {count(extra, 'row')} with rare labels to each epoch.")
    epochs = f"{job.steps / job.plan.steps_per_epoch:.3g}"
    say(
        f"Plan: {count(job.steps, 'step')} of {count(optimiser.batch_size, 'row')} "
        f"({epochs} {'epoch' if epochs == '1' else 'epochs'}), learning rate "
        f"{optimiser.learning_rate:g}; "
        + (f"keeps the best model by dev {metric}" if corpus.dev else "keeps the last model")
    )
    if options := list(_optimiser_options(optimiser)):
        say(f"Optimiser: {'; '.join(options)}")
    if job.teacher:
        say(f"Teacher: {job.teacher.describe()}")
    say(f"Step: {job.compiling}")
    say(f"Output: {output}")
    for warning in (*audit.warnings(), *(job.teacher.warnings() if job.teacher else ())):
        console.warn(warning)
    for name, leak in audit.leaks.items():
        if inherited := int(seen_texts.seen(corpus.splits[name]).sum()) - leak.folded:
            console.warn(
                f"--model {settings.model.model} was itself trained on "
                f"{count(inherited, f'{name} row')} that --train lacks. They count as seen."
            )
    _check_batch(job)


def finished(job: Job, output: str, summary: dict[str, Any]) -> None:
    early = f" (early: {job.metric} stopped improving)" if summary["stopped_early"] else ""
    say(
        f"Finished {count(summary['steps'], 'step')}{early} at "
        f"{summary['examples_per_second']:.1f} examples/s."
    )
    seconds = summary["seconds"]
    if (total := sum(seconds.values())) >= 0.1:
        shares = ", ".join(f"{name} {value / total:.0%}" for name, value in seconds.items())
        say(f"Time: {console.duration(total)} ({shares})")
    _results(job, output, summary)


def already_finished(job: Job, output: str, summary: dict[str, Any]) -> None:
    say(
        f"The run in {output} is already finished ({count(summary['steps'], 'step')}). "
        "To start afresh, add --overwrite or choose another --output."
    )
    _results(job, output, summary)


def _results(job: Job, output: str, summary: dict[str, Any]) -> None:
    if splits := {name: summary[name] for name in ("dev", "test") if summary[name]}:
        say(f"\n{scores.text(splits, _MOST_LABELS)}\n")
    say(f"Model: {storage.join(output, 'model')}, from step {summary['best_step']}")
    say(f"Report: {storage.join(output, page.FILE)}")
    model, given = shlex.quote(output), job.corpus.settings
    scored = given.test if summary["test"] else given.dev
    data = shlex.join([scored, *_file_flags(job.settings.read)]) if scored else "FILE"
    commands = [
        f"trainer evaluate --model {model} --data {data}{_files_to_score_with(job)}",
        f"trainer predict --model {model} --data {data} --output predictions.jsonl",
    ]
    if not job.settings.spec.predicts:
        commands[1] = f"trainer train --model {model} --train FILE"
    if job.is_demo:
        commands.append("horovodrun -np 4 python -m trainer --train YOUR_FILE")
    say("\n  ".join(["Next:", *commands]))


def _files_to_score_with(job: Job) -> str:
    """The flags of the task's own files that `evaluate` must be given again."""
    given = flatten(job.settings)
    options = declared(registry.options_for("evaluate")).values()
    files = (each for each in options if each.path and given[each.name])
    return "".join(f" {each.flag} {shlex.quote(given[each.name])}" for each in files)


def _file_flags(read: ReadSettings) -> Iterator[str]:
    """The given flags that say how a file is saved. The model remembers its columns itself."""
    for name in ("delimiter", "header", "quotes", "conll", "sheet", "encoding"):
        if isinstance(value := getattr(read, name), bool):
            yield flag(name if value else f"no_{name}")
        elif value is not None:
            yield from (flag(name), value)
    if read.skip_bad_rows:
        yield "--skip-bad-rows"


def _optimiser_options(settings: OptimiserSettings) -> Iterator[str]:
    if settings.optimizer == "lamb":
        yield "LAMB"
    if settings.head_learning_rate not in (None, settings.learning_rate):
        yield f"the head's learning rate is {settings.head_learning_rate:g}"
    if settings.layer_decay < 1:
        yield f"each layer has {settings.layer_decay:g} of the rate of the one above"
    if settings.schedule != "linear":
        yield f"{settings.schedule} schedule"
    if decay := settings.ema_decay:
        yield f"evaluates and saves the average of about the last {1 / (1 - decay):,.0f} steps"


def _check_batch(job: Job) -> None:
    rows, ranks = min(job.settings.optimiser.batch_size, len(job.corpus.train)), job.ranks.size
    if job.device.kind == "gpu" and rows < _FEWEST_ROWS_FOR_A_GPU * ranks:
        console.warn(
            f"each GPU gets {rows / ranks:.3g} rows a step, too few to keep it busy. Use "
            f"--batch-size {_FEWEST_ROWS_FOR_A_GPU * ranks} or more, or fewer GPUs."
        )
    elif rows < ranks:
        console.warn(f"a batch of {rows} leaves some of the {ranks} ranks with no rows")
