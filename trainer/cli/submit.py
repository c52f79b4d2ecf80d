"""`trainer submit`."""

from __future__ import annotations

import importlib
from collections.abc import Sequence

from trainer import console, settings
from trainer.cli import flags, sweep
from trainer.cluster import disk, gpu_request, model_format, mpijob, plan
from trainer.cluster.settings import SubmitSettings
from trainer.errors import FlagError, TrainerError
from trainer.sweep import plans
from trainer.sweep.grid import Grid
from trainer.sweep.record import Record
from trainer.training.settings import TrainSettings

ABOUT = """Start a trainer command on a Kubernetes cluster, as an MPIJob.

What follows `--` is the command and its flags: train (the default), prepare, evaluate, predict,
embed, suspects, mine, export or doctor. With nothing there, the job is the built-in demo. With
sweep, each of its runs becomes a job, and the command waits for them all."""
EXAMPLES = (
    "trainer submit --gpus-per-worker 1 --wait -- doctor",
    "trainer submit --gpus-per-worker 4 --workers 2 --env-from-secret aws -- \\\n"
    "      --train train.jsonl --batch-size 64 --precision auto --output s3://bucket/run",
    "trainer submit --gpus-per-worker 1 --workers 8 --min-workers 2 --spot -- \\\n"
    "      --train train.jsonl --batch-size 64 --precision auto --output s3://bucket/run",
    "trainer submit --cpu-only --dry-run",
)
_COMMANDS = (
    "train",
    "prepare",
    "evaluate",
    "predict",
    "embed",
    "suspects",
    "mine",
    "export",
    "doctor",
    "sweep",
)


def run(argv: Sequence[str]) -> int:
    chosen, work = _parse(argv)
    if isinstance(work, Grid):
        return sweep.submit(chosen, work)
    planned = plan.make(chosen, work)
    disk.request([planned])
    model_format.warn([planned])
    if chosen.job.dry_run:
        for upload in planned.uploads:
            console.say(f"Would upload {upload.source} to {upload.target}")
        console.result(planned.to_yaml().removesuffix("\n"))
        return 0

    from trainer.cluster import api, lifecycle  # The Kubernetes client is slow to import.

    cluster, name, size = api.Cluster(chosen.cluster), mpijob.name(planned.job), chosen.resources
    planned = lifecycle.submit(cluster, planned, chosen.job.wait)
    workers = console.count(mpijob.workers(planned.job), "worker")
    each = console.count(size.slots, "GPU" if size.gpus_per_worker else "CPU rank")
    least = f"{size.min_workers} to " if size.min_workers else ""
    console.say(f"Submitted {name}: {least}{workers} with {each} each.")
    if not chosen.job.image:
        image = mpijob.container(planned.job, mpijob.WORKER)["image"]
        console.say(f"No --image was given, so the nodes must already have {image}.")
    for words in (("status", name), ("logs", name, "--follow"), ("cancel", name)):
        console.say(f"  {cluster.command(*words)}")
    if not chosen.job.wait:
        return 0
    try:
        return lifecycle.wait(cluster, planned)
    except KeyboardInterrupt:
        raise TrainerError(
            f"stopped waiting, but the job goes on. To end it: {cluster.command('cancel', name)}"
        ) from None


def resolve(argv: Sequence[str]) -> tuple[SubmitSettings, plan.Plan]:
    """Check the flags and make the job, or a sweep's first, without asking a cluster."""
    chosen, work = _parse(argv)
    if isinstance(work, Grid):
        return chosen, plans.make(chosen, Record(work), work.runs[0])
    return chosen, plan.make(chosen, work)


def _parse(argv: Sequence[str]) -> tuple[SubmitSettings, plan.Command | Grid]:
    """The checked flags on both sides of `--`."""
    cut = argv.index("--") if "--" in argv else len(argv)
    own, passed_on = list(argv[:cut]), list(argv[cut + 1 :])
    parser = flags.Parser("submit", SubmitSettings, ABOUT, EXAMPLES)
    parser.usage = "%(prog)s (--gpus-per-worker N | --cpu-only) [flags] [-- [COMMAND] [FLAGS]]"
    if not {"-h", "--help"} & set(own):
        gpu_request.check(own, passed_on)
        _check_sides(own, passed_on, parser)
    chosen = settings.build(SubmitSettings, parser.given(own))
    if passed_on[:1] == ["sweep"]:
        return chosen, sweep.resolve(passed_on[1:])
    command = _command(passed_on)
    if (device := command.given.get("device", "auto")) not in ("auto", chosen.resources.device):
        gpu_request.refuse(
            f"`device: {device}` in {command.given['config']} contradicts the request. "
            "Remove that line to leave the choice to submit.",
            own,
            passed_on,
        )
    return chosen, command


def _check_sides(own: list[str], passed_on: list[str], parser: flags.Parser) -> None:
    ours = {item.flag for item in parser.declared.values()}
    theirs = {item.flag for item in settings.declared(TrainSettings).values()} | {"--data"}
    for words, strays, side in (
        (own, theirs - ours, "after"),
        (passed_on, ours - theirs, "before"),
    ):
        for flag in (word.partition("=")[0] for word in words):
            if flag in strays:
                parser.error(f"{flag} goes {side} `--`, which ends the flags of submit itself")


def _command(words: list[str]) -> plan.Command:
    named = bool(words) and not words[0].startswith("-")
    name, argv = (words[0], words[1:]) if named else ("train", words)
    if name not in _COMMANDS:
        raise FlagError(
            f"cannot submit {name!r}.{settings.suggestion(name, _COMMANDS)} After `--` comes one "
            f"of {', '.join(_COMMANDS)}, or just the flags of train."
        )
    checked = importlib.import_module(f"trainer.cli.{name}").resolve(argv)
    parser = flags.Parser(name, type(checked), "")
    return plan.Command(name, argv, parser.given(argv), parser.declared, settings.flatten(checked))
