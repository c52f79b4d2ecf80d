"""A run from start to end: open its folder, start or resume, train, score, and store the result."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from trainer import console, demo
from trainer.distributed.ranks import Ranks
from trainer.distributed.session import Session
from trainer.inference.seen_texts import SeenTexts
from trainer.machine.device import Device
from trainer.training import announce, heartbeat, results, signals, teacher_logits, trackers
from trainer.training.batching import Batching
from trainer.training.checkpoints import Checkpoints
from trainer.training.compiling import compile_all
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
    if finished := ranks.gather(opened and opened.summary)[0]:
        announce.already_finished(job, path, finished)
        ranks.together(
            lambda: (
                trackers.report_finished(opened.folder, opened.config, finished) if opened else None
            )
        )
        return path
    seen_texts = ranks.together(lambda: _announce(job, opened) if opened else None)
    if teacher := job.teacher:
        logits = teacher_logits.obtain(job, teacher, opened.folder if opened else None)
        job = replace(job, teacher=teacher.knowing(logits))

    graph = ranks.together(lambda: TrainingGraph(job))
    session = Session(graph.graph, device, ranks)
    variables = Variables(job, graph, session)
    recorder, state = _start(job, opened, seen_texts, variables)
    batching = ranks.together(lambda: Batching(job))
    if job.tuning.xla:
        ranks.together(lambda: compile_all(job, graph, batching, session))
        console.say(f"Compiled in {console.duration(session.compile_seconds)}.")
    meter = Meter(job.steps, job.eval_every, len(job.corpus.dev or ()), session.compile_seconds)
    # After the last step a signal changes nothing: storing the result is the quickest safe exit.
    with signals.stop_request() as signalled:
        Loop(job, graph, batching, session, recorder, state, meter).run(signalled)
        heartbeat.update(phase=heartbeat.FINISHING)
        graph.average.swap(session)
        summary = _summary(job, state, meter, ranks.gather(ranks.together(variables.digest)))
        outputs = results.best_outputs(job, graph, session, variables, recorder, state)
        found = opened.audit if opened else None
        ranks.on_first(lambda: results.conclude(job, found, recorder, state, outputs, summary))
        ranks.together(lambda: recorder.finish(summary))
    ranks.on_first(lambda: announce.finished(job, path, summary))
    return path


def _announce(job: Job, opened: Opened) -> SeenTexts:
    """Returns the texts that the model will have seen."""
    own = results.seen_texts(job)
    announce.plan(job, opened.folder.path, opened.audit, own)
    return job.teacher.passed_on(own) if job.teacher else own


def _start(
    job: Job, opened: Opened | None, seen_texts: SeenTexts | None, variables: Variables
) -> tuple[Recorder, State]:
    """Give every rank the newest checkpoint's state, or else the pretrained weights."""

    def read() -> tuple[Recorder, State, Arrays | None]:
        state = State(loss_scale=FIRST_LOSS_SCALE if job.tuning.precision == "fp16" else 1.0)
        if opened is None or seen_texts is None:
            return Recorder(), state, None
        pretrained = dict(opened.pretrained)
        opened.pretrained.clear()  # The session will hold them.
        keep = job.settings.run.keep_checkpoints
        checkpoints = Checkpoints(opened.folder, opened.config["fingerprints"], keep)
        resumed = checkpoints.newest()
        recorder = RankZeroRecorder(
            job, opened.folder, checkpoints, variables, resumed, seen_texts, opened.config
        )
        if resumed is None:
            state.idle_norm = job.words.idle_norm(pretrained[job.config.word_embeddings.name])
            return recorder, state, variables.start(pretrained)
        console.say(f"Resuming from the checkpoint of step {resumed.state.step}.")
        return recorder, resumed.state, resumed.arrays

    recorder, state, arrays = job.ranks.together(read)
    variables.load(arrays)
    return recorder, job.ranks.gather(state)[0]


def _summary(job: Job, state: State, meter: Meter, digests: list[str]) -> dict[str, Any]:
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
