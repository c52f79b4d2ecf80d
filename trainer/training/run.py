"""A run from start to end: open its folder, start or resume, train, score, and store the result."""

from __future__ import annotations

import os
from dataclasses import dataclass
from typing import Any

from trainer import console, demo, storage
from trainer.errors import UsageError
from trainer.inference import scoring
from trainer.machine.device import Device
from trainer.machine.ranks import Ranks
from trainer.machine.session import Session
from trainer.model import weights
from trainer.training import announce, identity
from trainer.training.checkpoints import Checkpoints
from trainer.training.graph import TrainingGraph
from trainer.training.job import Job, prepare
from trainer.training.loop import Loop
from trainer.training.meter import Meter
from trainer.training.recorder import FirstRecorder, Recorder
from trainer.training.run_folder import RunFolder
from trainer.training.settings import TrainSettings
from trainer.training.state import FIRST_LOSS_SCALE, State
from trainer.training.variables import Arrays, Variables


@dataclass
class _Opened:
    """Known to rank 0 alone."""

    folder: RunFolder
    config: dict[str, Any]
    pretrained: weights.Weights
    summary: dict[str, Any] | None  # if the run is finished


def train(settings: TrainSettings, ranks: Ranks, device: Device) -> None:
    if settings.data.train is None:
        console.say(demo.NOTICE)
    job = prepare(settings, ranks, device)
    opened = ranks.on_first(lambda: _open(job))
    path, finished = ranks.gather(opened and (opened.folder.path, opened.summary))[0] or ("", None)
    if finished:
        return announce.already_finished(job, path, finished)
    ranks.on_first(lambda: announce.plan(job, path))

    graph = ranks.together(lambda: TrainingGraph(job))
    session = Session(graph.graph, device, ranks)
    variables = Variables(job, graph, session)
    recorder, state = _start(job, opened, variables)
    meter = Meter(job)
    Loop(job, graph, session, recorder, state, meter).run()

    summary = {
        "status": "finished",
        "steps": state.step,
        "skipped_steps": state.step - state.updates,
        "stopped_early": state.step < job.steps,
        "best_step": state.best_step or state.step,
        "best_metric": job.metric if job.corpus.dev is not None else None,
        "world_size": ranks.size,
        "device": device.kind,
        "weights_sha256": ranks.gather(ranks.together(variables.digest)),
        "examples_per_second": round(state.examples_per_second, 3),
        "seconds": {name: round(value, 3) for name, value in meter.seconds.items()},
    }
    summary |= _scores(job, graph, session, variables, recorder, state)
    ranks.together(lambda: recorder.finish(summary))
    ranks.on_first(lambda: announce.finished(job, path, summary))


def _open(job: Job) -> _Opened:
    model, run = job.settings.model.model, job.settings.run
    pretrained = weights.load(model, job.config)
    config = identity.describe(job, pretrained)
    path = config["settings"]["output"] = run.output or identity.default_output(config)
    if _same(model, path) or _same(model, storage.join(path, "model")):
        raise UsageError(
            f"--model {model} is in --output, and the run would replace the weights that it "
            "starts from. Choose another --output."
        )
    folder = RunFolder(path)
    return _Opened(folder, config, pretrained, folder.open(config, run.overwrite))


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
        recorder = FirstRecorder(job, opened.folder, checkpoints, variables, resumed)
        if resumed is None:
            return recorder, state, variables.start(pretrained)
        console.say(f"Resuming from the checkpoint of step {resumed.state.step}.")
        return recorder, resumed.state, resumed.arrays

    recorder, state, arrays = job.ranks.together(read)
    variables.load(arrays)
    return recorder, job.ranks.gather(state)[0]


def _scores(
    job: Job,
    graph: TrainingGraph,
    session: Session,
    variables: Variables,
    recorder: Recorder,
    state: State,
) -> dict[str, Any]:
    """The best model's scores, on rank 0. The test rows are read by the model only here."""
    ranks, dev, test = job.ranks, job.corpus.dev, job.corpus.test
    first = recorder if isinstance(recorder, FirstRecorder) else None
    scores: dict[str, Any] = {"dev": None, "test": None}
    if dev is None:
        ranks.together(lambda: recorder.keep_best(state, None))
    else:
        scores["dev"] = ranks.together(
            lambda: first and scoring.score(job.task, first.best_dev["outputs"], dev)
        )
    if test is not None:
        if state.best_step not in (None, state.step):
            variables.load(first and {"weights": first.best})
        outputs = graph.forward.over(session, test)
        scores["test"] = ranks.on_first(lambda: scoring.score(job.task, outputs, test))
    return scores


def _same(one: str, other: str) -> bool:
    return os.path.realpath(os.path.expanduser(one)) == os.path.realpath(os.path.expanduser(other))
