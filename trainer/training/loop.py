"""The training loop. Every rank runs it, and takes every branch, together."""

from __future__ import annotations

import threading
from dataclasses import dataclass
from functools import partial

from trainer import console
from trainer.distributed.session import Session
from trainer.errors import TrainerError
from trainer.progress import Show, progress
from trainer.training import feeds, heartbeat, profile
from trainer.training.batching import Batching
from trainer.training.evaluation import Evaluator
from trainer.training.graph import TrainingGraph
from trainer.training.job import Job
from trainer.training.meter import Meter
from trainer.training.recorder import Recorder
from trainer.training.state import State
from trainer.training.stepper import Outcome, Stepper


@dataclass
class Loop:
    job: Job
    graph: TrainingGraph
    batching: Batching
    session: Session
    recorder: Recorder
    state: State
    meter: Meter

    def run(self, signalled: threading.Event) -> None:
        job, state, recorder, meter = self.job, self.state, self.recorder, self.meter
        run, stepper = job.settings.run, Stepper(job, self.graph, self.session)
        evaluator = Evaluator(job, self.graph, self.session, recorder, state, meter)
        evaluator.start()
        steps = range(state.step + 1, job.steps + 1)
        batches = feeds.ahead(partial(feeds.batch, self.batching, self.graph, self.session), steps)

        with progress("step", job.steps, state.step) as show:
            for batch in meter.arriving(batches):
                if state.out_of_patience(run.patience):
                    break
                # These are this rank's requests. The outcome has what all ranks are to do.
                stop = signalled.is_set() or recorder.has_failed()
                save = recorder.checkpoint_is_due(batch.step)
                with profile.tracing(job, steps, batch.step, recorder) as trace:
                    outcome = stepper.step(batch, state, stop, save, trace)
                self.graph.average.add(self.session, state)
                meter.stepped(batch, outcome.waited)
                self._report(outcome, show)

                if job.evaluates_at(state.step) and state.step < job.steps:
                    evaluator.evaluate(show)
                if outcome.save or outcome.stop:
                    self._checkpoint()
                if outcome.stop:
                    job.ranks.together(self._stop)

            self._await_saves()  # Or the last checkpoint would replace one that is still queued.
            self._checkpoint()
            self._await_saves()  # Scoring needs memory of its own.
            evaluated = job.ranks.from_first(lambda: recorder.has_evaluated(state.step))
            if job.evaluates_at(state.step) and not evaluated:
                evaluator.evaluate(show)

    def _report(self, outcome: Outcome, show: Show) -> None:
        step = self.state.step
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
                line["loss_scale"] = self.state.loss_scale
            self.recorder.log(line | self.meter.since_last_asked())
        self.recorder.stepped()
        heartbeat.stepped(step, self.job.steps, outcome.loss, self.meter.seconds_left(step))
        show(step, f"loss {mean_loss:.4f}  {self.meter.note(step)}", logged)

    def _checkpoint(self) -> None:
        with self.meter.paused("saving"):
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
