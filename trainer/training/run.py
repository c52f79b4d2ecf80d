"""A run from start to end: open its folder, start or resume, train, score, and store the result."""

from __future__ import annotations

import functools
from dataclasses import dataclass, replace
from typing import Any

from trainer import console, demo
from trainer.data.audit import Audit, audit
from trainer.distributed.ranks import Ranks
from trainer.distributed.session import Session
from trainer.inference.seen_texts import SeenTexts
from trainer.machine.device import Device
from trainer.models import weights
from trainer.training import (
    announce,
    heartbeat,
    identity,
    lookup,
    rereading,
    results,
    signals,
    teacher_logits,
    trackers,
    unknown_tokens,
)
from trainer.training.batching import Batching
from trainer.training.checkpoints import Checkpoints
from trainer.training.compiling import compile_all
from trainer.training.graph import TrainingGraph
from trainer.training.job import Job
from trainer.training.loop import Loop
from trainer.training.meter import Meter
from trainer.training.preparation import Begun, prepare
from trainer.training.recorder import RankZeroRecorder, Recorder
from trainer.training.run_folder import RunFolder
from trainer.training.settings import TrainSettings
from trainer.training.state import FIRST_LOSS_SCALE, State
from trainer.training.variables import Arrays, Variables


@dataclass
class _Opened:
    """The opened run folder and what was read for it. Only rank 0 has one."""

    folder: RunFolder
    config: dict[str, Any]
    pretrained: weights.Weights
    audit: Audit
    seen_texts: SeenTexts
    summary: dict[str, Any] | None  # if the run is finished


def train(settings: TrainSettings, ranks: Ranks, device: Device) -> str:
    """Returns the path of the run folder."""
    heartbeat.start(ranks.size)
    if settings.data.train is None:
        console.say(demo.NOTICE)
    job, path, opened = _find_and_open(settings, ranks, device)
    finished = ranks.gather(opened and opened.summary)[0]
    if finished:
        announce.already_finished(job, path, finished)
        ranks.on_first(lambda: _report_finished(opened, finished))
        return path
    ranks.on_first(lambda: _announce(job, opened))
    job = _with_teacher_logits(job, opened)

    graph = ranks.together(lambda: TrainingGraph(job))
    session = Session(graph.graph, device, ranks)
    variables = Variables(job, graph, session)
    recorder, state = _start(job, opened, variables)
    batching = ranks.together(lambda: Batching(job))
    if job.tuning.xla:
        ranks.together(lambda: compile_all(job, graph, batching, session))
        console.say(f"Compiled in {console.duration(session.compile_seconds)}.")
    meter = Meter(job, session.compile_seconds)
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


def _find_and_open(
    settings: TrainSettings, ranks: Ranks, device: Device
) -> tuple[Job, str, _Opened | None]:
    """The job as the run in its folder began, that folder's path, and on rank 0 the folder."""
    job = prepare(settings, ranks, device)
    pretrained = ranks.on_first(lambda: weights.load(job.pretrained.location, job.config)) or {}
    digest = ranks.from_first(lambda: weights.digest(pretrained))
    begun = Begun()
    while True:  # A setting that the run keeps may change the choice of another.
        found = ranks.from_first(functools.partial(lookup.find, job, digest))
        if (more := begun.joined(found.begun)) == begun:
            break
        job = prepare(settings, ranks, device, begun := more)
    return job, found.path, ranks.on_first(lambda: _open(job, found, pretrained, digest))


def _open(job: Job, found: lookup.Found, pretrained: weights.Weights, digest: str) -> _Opened:
    folder, audited = RunFolder(found.path), audit(job.corpus)
    if found.is_new:
        unknown_tokens.check(job.settings.model.model, job.corpus, audited)
    config, run = identity.describe(job, digest), job.settings.run
    seen_texts = results.seen_texts(job)
    config["settings"]["output"] = folder.path
    summary = folder.open(
        config, run.overwrite, lambda old: rereading.check(job, folder, old, config)
    )
    return _Opened(folder, config, pretrained, audited, seen_texts, summary)


def _announce(job: Job, opened: _Opened | None) -> None:
    assert opened is not None
    announce.plan(job, opened.folder.path, opened.audit, opened.seen_texts)


def _report_finished(opened: _Opened | None, summary: dict[str, Any]) -> None:
    assert opened is not None
    trackers.report_finished(opened.folder, opened.config, summary)


def _with_teacher_logits(job: Job, opened: _Opened | None) -> Job:
    if (teacher := job.teacher) is None:
        return job
    if opened:
        opened.seen_texts = teacher.passed_on(opened.seen_texts)
    logits = teacher_logits.obtain(job, teacher, opened.folder if opened else None)
    return replace(job, teacher=teacher.knowing(logits))


def _start(job: Job, opened: _Opened | None, variables: Variables) -> tuple[Recorder, State]:
    """Give every rank the newest checkpoint's state, or else the pretrained weights."""

    def read() -> tuple[Recorder, State, Arrays | None]:
        state = State(loss_scale=FIRST_LOSS_SCALE if job.tuning.precision == "fp16" else 1.0)
        if opened is None:
            return Recorder(), state, None
        pretrained, opened.pretrained = opened.pretrained, {}  # The session will hold them.
        keep = job.settings.run.keep_checkpoints
        checkpoints = Checkpoints(opened.folder, opened.config["fingerprints"], keep)
        resumed = checkpoints.newest()
        recorder = RankZeroRecorder(
            job, opened.folder, checkpoints, variables, resumed, opened.seen_texts, opened.config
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
