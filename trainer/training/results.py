"""A finished run's summary and report."""

from __future__ import annotations

from typing import Any

import numpy as np

from trainer.inference import scoring
from trainer.report import outcomes, page
from trainer.training.job import Job
from trainer.training.meter import Meter
from trainer.training.recorder import RankZeroRecorder, Recorder
from trainer.training.resume import Opened
from trainer.training.state import State


def summarise(job: Job, state: State, meter: Meter, digests: list[str]) -> dict[str, Any]:
    """What every rank knows. `digests` are the hashes of each rank's weights."""
    return {
        "status": "finished",
        "steps": state.step,
        "skipped_steps": state.step - state.updates,
        "stopped_early": state.step < job.steps,
        "best_metric": job.metric if job.corpus.dev is not None else None,
        "world_size": job.ranks.size,
        "device": job.device.kind,
        "precision": job.tuning.precision,
        "xla": job.tuning.xla,
        "weights_sha256": digests,
        "examples_per_second": round(state.examples_per_second, 3),
        "seconds": {name: round(value, 3) for name, value in meter.seconds.items()},
    }


def conclude(
    job: Job,
    opened: Opened,
    recorder: Recorder,
    state: State,
    outputs: dict[str, np.ndarray],
    summary: dict[str, Any],
) -> None:
    """On rank 0: add the scores of the best model to `summary`, and write the report."""
    assert isinstance(recorder, RankZeroRecorder)
    task, splits, review = job.task.with_tuned(state.best_choices), job.corpus.scored, None
    recorder.stepped()  # This attempt may have resumed after the last step.
    summary |= {"restarts": recorder.restarts.summary(), "dev": None, "test": None}
    summary["best_step"] = recorder.best_step
    linear = task.scorer.linear_baselines(job.corpus.train, splits)
    start: dict[str, Any] = next((line for line in recorder.logs.lines if line["step"] == 0), {})
    judged: outcomes.Outcomes = {}
    for name, found in outputs.items():
        split, baselines = splits[name], {"linear_baseline": linear[name]} if name in linear else {}
        summary[name] = scoring.score(task, found, split, recorder.seen_texts, baselines)
        if name in start:
            _add_untrained(summary[name], start[name])
        rows = scoring.counted_rows(split, recorder.seen_texts)
        review = review or page.Review.of(name, task, found, split, rows)
        judged |= outcomes.of(task.scorer, found, split, rows)
    if judged:
        recorder.write(outcomes.FILE, outcomes.encode(judged))
    report = page.render(opened.config, summary, recorder.logs.lines, opened.audit, review)
    recorder.write(page.FILE, report)


def _add_untrained(scores: scoring.Scores, untrained: scoring.Scores) -> None:
    scores["untrained"] = {key: value for key, value in untrained.items() if key != "all_rows"}
    if "all_rows" in scores and "all_rows" in untrained:
        scores["all_rows"]["untrained"] = untrained["all_rows"]
