"""A run's results: the texts that it has seen, its best model's scores, and the report."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from trainer import console
from trainer.data.audit import Audit
from trainer.distributed.session import Session
from trainer.inference import saved, scoring
from trainer.inference.seen_texts import SeenTexts
from trainer.models import hub
from trainer.report import page
from trainer.training.evaluation import starts_trained
from trainer.training.graph import TrainingGraph
from trainer.training.job import Job
from trainer.training.recorder import RankZeroRecorder, Recorder
from trainer.training.state import State
from trainer.training.variables import Variables

_TRIAL_ROWS = 8  # of train, on which a model with nothing to score must give finite outputs


def seen_texts(job: Job) -> SeenTexts:
    """On rank 0: the run's own, and those that shaped its starting model or its thresholds."""
    task, every = job.task, job.settings.run.eval_every or job.steps
    # With a single evaluation, at the end, dev has no steps to choose between.
    step = ["step"] if every < job.steps or starts_trained(job) else []
    parent = saved.seen_texts_of(job.pretrained.location)
    own = SeenTexts.of(
        job.corpus, [*step, *task.scorer.choices], parent, task.scorer.majority(job.corpus.train)
    )
    if (
        tuner := saved.seen_texts_of(hub.locate(task.training.tuned_from))
        if task.training.tuned_from
        else parent
    ):
        own.chose.update({k: v for k, v in tuner.chose.items() if k in task.card.tuned})
    return own


def best_outputs(
    job: Job,
    graph: TrainingGraph,
    session: Session,
    variables: Variables,
    recorder: Recorder,
    state: State,
) -> dict[str, np.ndarray]:
    """The best model's outputs by split, on rank 0. No other trained one reads the test rows."""
    first = recorder if isinstance(recorder, RankZeroRecorder) else None
    outputs, dev, to_run = {}, job.corpus.dev, dict(job.corpus.scored)
    if dev is not None and job.ranks.from_first(lambda: bool(recorder.best_dev)):
        del to_run["dev"]
        if first:
            outputs["dev"] = job.task.scorer.unpacked(first.best_dev["outputs"], dev)
    if to_run and state.best_step not in (None, state.step):
        variables.load({"weights": first.best} if first else None)
    for name, split in to_run.items():
        outputs[name] = graph.forward.run_split(session, split, job.task)
    if not job.corpus.scored:
        _try_out(job, graph, session)
    if state.best_step == 0:
        console.warn(
            f"no step beat the starting model's dev {job.metric}, so that model is kept. Try a "
            "lower --learning-rate, or more rows."
        )
    elif state.best_step is None:
        job.ranks.together(lambda: recorder.keep_best(state, None))
        if dev is not None:
            console.warn(f"dev {job.metric} was never a number, so the last model is kept.")
    return outputs


def conclude(
    job: Job,
    audit: Audit | None,
    recorder: Recorder,
    state: State,
    outputs: dict[str, np.ndarray],
    summary: dict[str, Any],
) -> None:
    """On rank 0: add the scores to `summary`, and write the report."""
    assert audit is not None
    assert isinstance(recorder, RankZeroRecorder)
    task, splits, review = job.task.with_tuned(state.best_choices), job.corpus.scored, None
    recorder.stepped()  # This attempt may have resumed after the last step.
    summary |= {"restarts": recorder.restarts.summary(), "dev": None, "test": None}
    summary["best_step"] = recorder.best_step
    linear = task.scorer.linear_baselines(job.corpus.train, splits)
    start: dict[str, Any] = next((line for line in recorder.logs.lines if line["step"] == 0), {})
    for name, found in outputs.items():
        split, baselines = splits[name], {"linear_baseline": linear[name]} if name in linear else {}
        summary[name] = scoring.score(task, found, split, recorder.seen_texts, baselines)
        if name in start:
            _add_untrained(summary[name], start[name])
        rows = scoring.counted_rows(split, recorder.seen_texts)
        review = review or page.Review.of(name, task, found, split, rows)
    report = page.render(recorder.config, summary, recorder.logs.lines, audit, review)
    recorder.write(page.FILE, report)


def _add_untrained(scores: scoring.Scores, untrained: scoring.Scores) -> None:
    scores["untrained"] = {key: value for key, value in untrained.items() if key != "all_rows"}
    if "all_rows" in scores and "all_rows" in untrained:
        scores["all_rows"]["untrained"] = untrained["all_rows"]


def _try_out(job: Job, graph: TrainingGraph, session: Session) -> None:
    train = job.corpus.train
    texts = job.task.scorer.encoded(train.subset(np.arange(min(_TRIAL_ROWS, len(train)))))[0]
    rows, take = np.arange(len(texts)), partial(job.task.scorer.tokens, texts)
    graph.forward.run_sharded(session, rows, take, lambda outputs, _: scoring.finite(outputs))
