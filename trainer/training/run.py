"""A run from start to end: open its folder, start or resume, train, score, and store the result."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from trainer import console, demo
from trainer.distributed.ranks import Ranks
from trainer.distributed.session import Session
from trainer.machine.device import Device
from trainer.training import announce, heartbeat, results, signals, teacher_logits, trackers
from trainer.training.batching import Batching
from trainer.training.compiling import compile_all
from trainer.training.evaluation import Evaluator
from trainer.training.graph import TrainingGraph
from trainer.training.job import Job
from trainer.training.loop import Loop
from trainer.training.meter import Meter
from trainer.training.recorder import RankZeroRecorder, Recorder
from trainer.training.resume import Opened, open_run
from trainer.training.settings import TrainSettings
from trainer.training.state import FIRST_LOSS_SCALE, State
from trainer.training.variables import Arrays, Variables


def train(settings: TrainSettings, ranks: Ranks, device: Device) -> str:
    """Returns the path of the run folder."""
    heartbeat.start(ranks.size)
    if settings.data.train is None:
        console.say(demo.NOTICE)
    job, path, opened = open_run(settings, ranks, device)

    def on_first(work: Callable[[Opened], object]) -> None:
        ranks.together(lambda: work(opened) if opened else None)

    if finished := ranks.gather(opened and opened.summary)[0]:
        announce.already_finished(job, path, finished)
        on_first(lambda opened: trackers.report_finished(opened.folder, opened.config, finished))
        return path
    on_first(lambda opened: announce.plan(job, path, opened.audit, opened.seen_texts))
    if teacher := job.teacher:
        logits = teacher_logits.obtain(job, teacher, opened.folder if opened else None)
        job = replace(job, teacher=teacher.with_logits(logits))

    graph = ranks.together(lambda: TrainingGraph(job))
    session = Session(graph.graph, device, ranks)
    variables = Variables(job, graph, session)
    recorder, state = _start(job, opened, variables)
    batching = ranks.together(lambda: Batching(job))
    if job.tuning.xla:
        ranks.together(lambda: compile_all(job, graph, batching, session))
        console.say(f"Compiled in {console.duration(session.compile_seconds)}.")
    meter = Meter(job.steps, job.eval_every, len(job.corpus.dev or ()), session.compile_seconds)
    evaluator = Evaluator(job, graph, session, recorder, state, meter)
    # After the last step a signal changes nothing: storing the result is the quickest safe exit.
    with signals.stop_request() as signalled:
        Loop(job, graph, batching, session, recorder, state, meter).run(evaluator, signalled)
        heartbeat.update(phase=heartbeat.FINISHING)
        graph.average.swap(session)
        summary = results.summarise(
            job, state, meter, ranks.gather(ranks.together(variables.digest))
        )
        outputs = evaluator.best_outputs(variables)
        on_first(lambda opened: results.conclude(job, opened, recorder, state, outputs, summary))
        ranks.together(lambda: recorder.finish(summary))
    ranks.on_first(lambda: announce.finished(job, path, summary))
    return path


def _start(job: Job, opened: Opened | None, variables: Variables) -> tuple[Recorder, State]:
    """Give every rank the newest checkpoint's state, or else the pretrained weights."""

    def read() -> tuple[Recorder, State, Arrays | None]:
        state = State(loss_scale=FIRST_LOSS_SCALE if job.tuning.precision == "fp16" else 1.0)
        if opened is None:
            return Recorder(), state, None
        pretrained = dict(opened.pretrained)
        opened.pretrained.clear()  # The session will hold them.
        resumed = opened.checkpoints.newest()
        recorder = RankZeroRecorder(job, opened, variables, resumed)
        if resumed is None:
            state.idle_norm = job.words.idle_norm(pretrained[job.config.word_embeddings.name])
            return recorder, state, variables.start(pretrained)
        console.say(f"Resuming from the checkpoint of step {resumed.state.step}.")
        return recorder, resumed.state, resumed.arrays

    recorder, state, arrays = job.ranks.together(read)
    variables.load(arrays)
    return recorder, job.ranks.gather(state)[0]
