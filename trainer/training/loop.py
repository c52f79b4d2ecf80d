"""The training loop. Every rank runs it, and takes every branch, together."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from trainer import console, overlap
from trainer.distributed.session import Session
from trainer.errors import TrainerError
from trainer.machine.quiet import tf
from trainer.progress import Show, progress
from trainer.training import exchange_advice, feeds, heartbeat
from trainer.training.batching import Batching
from trainer.training.compiled_stepper import CompiledStepper
from trainer.training.evaluation import Evaluator
from trainer.training.graph import TrainingGraph
from trainer.training.job import Job
from trainer.training.meter import JUDGED_STEPS, WARM_UP_STEPS, Meter
from trainer.training.recorder import Recorder
from trainer.training.state import State
from trainer.training.stepper import Outcome, PlainStepper, Requests

_SECONDS_WORTH_ADVICE = 20


@dataclass
class Loop:
    job: Job
    graph: TrainingGraph
    batching: Batching
    session: Session
    recorder: Recorder
    state: State
    meter: Meter

    def run(self, evaluator: Evaluator, signalled: threading.Event) -> None:
        job, state, recorder, meter = self.job, self.state, self.recorder, self.meter
        kind = CompiledStepper if job.tuning.xla else PlainStepper
        stepper = kind(job, self.graph, self.session)
        evaluator.start()
        steps = range(state.step + 1, job.steps + 1)
        prepare = partial(feeds.batch, self.batching, self.graph)
        batches = overlap.ahead(map(prepare, steps), stepper.MOST_AT_ONCE)

        with progress("step", job.steps, state.step) as show, closing(batches):
            while state.step < job.steps and not state.out_of_patience(job.settings.run.patience):
                window = meter.arrived(batches, self._steps_until_pause(stepper.at_once))
                wanted = partial(self._wanted, signalled, window[-1].step)
                with self._profiled(steps, window[0].step) as trace:
                    outcomes, agreed = stepper.run(window, state, wanted, trace)
                seconds = meter.lap() / len(window)
                for batch, outcome in zip(window, outcomes, strict=True):
                    meter.stepped(batch, seconds, outcome.waited)
                    self._report(batch.step, outcome, show)
                if len(meter.first_steps) >= JUDGED_STEPS:
                    self._advise()

                if job.evaluates_at(state.step) and state.step < job.steps:
                    evaluator.evaluate(show)
                if agreed.save or agreed.stop:
                    self._checkpoint()
                if agreed.stop:
                    job.ranks.together(self._stop)

            self._await_saves()  # Or the last checkpoint would replace one that is still queued.
            self._checkpoint()
            self._await_saves()  # Scoring needs memory of its own.
            evaluated = job.ranks.from_first(lambda: recorder.has_evaluated(state.step))
            if job.evaluates_at(state.step) and not evaluated:
                evaluator.evaluate(show)

    @contextmanager
    def _profiled(self, steps: range, step: int) -> Iterator[Any]:
        """For `--profile`: where to put the trace of the first step after the warm-up, or None."""
        chosen = steps[min(WARM_UP_STEPS, len(steps) - 1)]
        if not self.job.settings.run.profile or step != chosen or self.job.ranks.rank:
            yield None
            return
        from tensorflow.python.client.timeline import Timeline

        yield (trace := tf.compat.v1.RunMetadata())
        chrome = Timeline(trace.step_stats).generate_chrome_trace_format()
        self.recorder.write("profile.json", chrome.encode())

    def _steps_until_pause(self, most: int) -> int:
        """Up to the next step whose weights are needed."""
        job, first = self.job, self.state.step + 1
        every = job.settings.run.checkpoint_every or job.steps
        due = (n for n in range(first, first + most) if job.evaluates_at(n) or n % every == 0)
        return min(next(due, first + most - 1), job.steps) - first + 1

    def _wanted(self, signalled: threading.Event, step: int) -> Requests:
        """By this rank."""
        stop = signalled.is_set() or self.recorder.has_failed()
        return Requests(stop, self.recorder.checkpoint_is_due(step))

    def _report(self, step: int, outcome: Outcome, show: Show) -> None:
        self.state.examples_per_second = self.meter.examples_per_second
        logged = step % self.job.settings.run.log_every == 0 or step == self.job.steps
        mean_loss = self.state.add_loss(outcome.loss, ends_line=logged)
        if logged:
            line = {
                "step": step,
                "loss": outcome.loss,
                "mean_loss": mean_loss,
                "learning_rate": outcome.learning_rate,
                "grad_norm": outcome.grad_norm,
            }
            if self.job.tuning.precision == "fp16":
                line["loss_scale"] = outcome.loss_scale
            self.recorder.log(line | self.meter.since_last_asked())
        self.recorder.stepped()
        heartbeat.stepped(step, self.job.steps, outcome.loss, self.meter.seconds_left(step))
        show(step, f"loss {mean_loss:.4f}  {self.meter.note(step)}", logged)

    def _advise(self) -> None:
        """Once, if the network holds the run back. The last rank to arrive waits for it alone."""
        job, optimiser = self.job, self.job.settings.optimiser
        timed = np.array(job.ranks.gather(self.meter.taken_first_steps()))
        seconds, waited = np.median(timed.min(axis=0), axis=0)
        lost = waited * (job.steps - self.state.step)
        if waited > exchange_advice.MOST_SHARE * seconds and lost > _SECONDS_WORTH_ADVICE:
            share = min(waited / seconds, 1.0)
            remedy = exchange_advice.remedy(
                share, optimiser.batch_size, not optimiser.gradient_rank
            )
            console.warn(
                f"{share:.0%} of a step goes to exchanging gradients, or {console.duration(lost)} "
                f"of this run. {remedy}"
            )

    def _checkpoint(self) -> None:
        with self.meter.paused("saving"):
            self.graph.update.exchange.sum_errors(self.session)
            self.job.ranks.together(lambda: self.recorder.checkpoint(self.state))

    def _await_saves(self) -> None:
        with self.meter.paused("saving"):
            self.job.ranks.together(self.recorder.await_saves)

    def _stop(self) -> None:
        if not self.recorder.has_failed():
            console.say(f"Asked to stop: saving step {self.state.step}.")
        self.recorder.finish()
        if self.job.ranks.rank == 0:
            raise TrainerError(
                f"interrupted after step {self.state.step} of {self.job.steps}, which is saved. "
                "Run the same command again to resume."
            )
