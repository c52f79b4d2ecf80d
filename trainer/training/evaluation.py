"""The evaluations of a run, which choose its best model and test it. Every rank runs them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from trainer import console
from trainer.data.corpus import Split
from trainer.distributed.session import Session
from trainer.errors import TrainerError
from trainer.inference import scoring
from trainer.progress import Show
from trainer.tasks.row_blocks import packed
from trainer.training import heartbeat
from trainer.training.graph import TrainingGraph
from trainer.training.job import Job
from trainer.training.meter import Meter
from trainer.training.recorder import Recorder
from trainer.training.state import State
from trainer.training.variables import Variables

_TRIAL_ROWS = 8  # of train, on which a model with nothing to score must give finite outputs


@dataclass
class Evaluator:
    job: Job
    graph: TrainingGraph
    session: Session
    recorder: Recorder
    state: State
    meter: Meter

    def start(self) -> None:
        """Find the score to beat: the starting model's, or a resumed run's best."""
        ranks, state = self.job.ranks, self.state
        if state.best_step is not None:
            state.best_dev = ranks.from_first(self._rescored_best)
        elif state.step == 0 and self.job.starts_trained:
            self._evaluate_start()

    def evaluate(self, show: Show) -> None:
        state, dev = self.state, self.job.corpus.dev
        assert dev is not None

        def advance(done: int) -> None:
            if done < len(dev):
                show(state.step, f"evaluating: {done:,} of {len(dev):,} dev rows", False)

        averaged = self.graph.average.in_model(self.session)
        with self.meter.paused("evaluation"), heartbeat.evaluating(), averaged:
            scores = self._compete(dev, advance)
        self.recorder.log({"step": state.step, "dev": scores})
        shown, best = scoring.headline(scores, self.job.metric), state.best_step == state.step
        console.say(f"dev at step {state.step}: {shown}{'  (best)' * best}")

    def best_outputs(self, variables: Variables) -> dict[str, np.ndarray]:
        """The best model's outputs by split, on rank 0. No other trained one reads test rows."""
        job, state, recorder, forward = self.job, self.state, self.recorder, self.graph.forward
        outputs, dev, to_run = {}, job.corpus.dev, dict(job.corpus.scored)
        task = job.task.with_tuned(state.best_choices)
        if dev is not None and job.ranks.from_first(lambda: bool(recorder.best_dev)):
            del to_run["dev"]
            if recorder.best_dev:
                outputs["dev"] = job.task.scorer.unpacked(recorder.best_dev["outputs"], dev)
        if to_run and state.best_step not in (None, state.step):
            variables.load({"weights": dict(recorder.best)} if job.ranks.rank == 0 else None)
        for name, split in to_run.items():
            outputs[name] = forward.run_split(self.session, split, task)
        if not job.corpus.scored:
            train, scorer = job.corpus.train, job.task.scorer
            texts = scorer.encoded(train.subset(np.arange(min(_TRIAL_ROWS, len(train)))))[0]
            rows, take = np.arange(len(texts)), partial(scorer.tokens, texts)
            forward.run_sharded(self.session, rows, take, lambda found, _: scoring.finite(found))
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

    def _evaluate_start(self) -> None:
        """Logged as step 0, which is how a resumed run still knows the scores."""
        job, line = self.job, {}
        with self.meter.paused("evaluation"), heartbeat.evaluating():
            for name, split in job.corpus.scored.items():
                if name == "dev" and (job.keeps_head or not job.task.scorer.NEEDS_HEAD):
                    line[name] = self._compete(split, lambda done: None)
                    continue
                choices = self.state.best_choices
                task = job.task.with_tuned(choices)
                outputs = self.graph.forward.run_split(self.session, split, task)
                line[name] = job.ranks.from_first(partial(self._brief, outputs, split, choices))
        for name, scores in line.items():
            console.say(f"{name} before training: {scoring.headline(scores, job.metric)}")
        if line:
            self.recorder.log({"step": 0, **line})

    def _compete(self, dev: Split, advance: Callable[[int], None]) -> scoring.Scores:
        """Score the weights in the graph, and keep them if they are the best so far."""
        job, state, recorder = self.job, self.state, self.recorder
        try:
            outputs, calibration = self._calibrated(dev, advance)
        except TrainerError:
            recorder.await_saves()  # The best model so far outlives a run that diverges.
            raise

        def judge() -> tuple[scoring.Scores, dict[str, Any]]:
            choices = calibration | scoring.choose(job.task, outputs, dev, recorder.seen_texts)
            return self._brief(outputs, dev, choices), choices

        scores, choices = job.ranks.from_first(judge)
        if state.evaluated(
            scores, choices, job.metric, job.metric in job.settings.spec.lower_is_better
        ):
            job.ranks.together(lambda: recorder.keep_best(state, packed(outputs)))
        return scores

    def _calibrated(
        self, dev: Split, advance: Callable[[int], None]
    ) -> tuple[np.ndarray, dict[str, Any]]:
        """The outputs that the model would give if it were stored now, and its calibration."""
        task, forward, session = self.job.task, self.graph.forward, self.session
        if not task.scorer.calibrates:
            return forward.run_split(session, dev, task, advance), {}
        if (rows := task.scorer.calibration_sample(dev)) is None:
            sample, raw = dev, forward.run_split(session, dev, task, advance)
        else:
            take = partial(task.scorer.tokens, dev)
            sample, raw = dev.subset(rows), scoring.finite(forward.run_sharded(session, rows, take))
        fit = partial(scoring.calibrate, task, raw, sample, self.recorder.seen_texts)
        task = task.with_tuned(calibration := self.job.ranks.from_first(fit))
        if rows is None:
            return task.scorer.compacted(raw, dev, np.arange(len(dev))), calibration
        return forward.run_split(session, dev, task, advance), calibration

    def _rescored_best(self) -> scoring.Scores:
        """The release that found the best model may have scored it by other rules."""
        state, dev = self.state, self.job.corpus.dev
        if dev is None or not self.recorder.best_dev:
            return state.best_dev
        outputs = self.job.task.scorer.unpacked(self.recorder.best_dev["outputs"], dev)
        return self._brief(outputs, dev, state.best_choices)

    def _brief(self, outputs: np.ndarray, split: Split, choices: dict[str, Any]) -> scoring.Scores:
        task = self.job.task.with_tuned(choices)
        return scoring.brief(task, outputs, split, self.recorder.seen_texts)
