"""`trainer sweep`, on this machine or under `trainer submit`."""

from __future__ import annotations

import signal
from collections.abc import Sequence

from trainer import console, launcher
from trainer.cli import flags
from trainer.cluster import disk, model_format
from trainer.cluster.settings import SubmitSettings
from trainer.errors import FlagError, TrainerError
from trainer.sweep import grid, plans
from trainer.sweep.record import Record
from trainer.sweep.settings import SweepSettings
from trainer.training import supervisor

ABOUT = """Train a grid of settings over several seeds or folds, and compare them on dev.
It takes the flags of `trainer train`. The same command resumes where it stopped.
For a cluster job for each run: trainer submit [FLAGS] -- sweep [FLAGS]"""
EXAMPLES = (
    "trainer sweep --task classify --train reviews.csv --output runs/rates \\\n"
    "      --vary learning-rate=2e-5,5e-5 --vary batch-size=16,32 --seeds 3",
    "trainer sweep --config job.yaml --vary head=cls,mean --folds 5 --output runs/heads",
)


def resolve(argv: Sequence[str]) -> grid.Grid:
    return grid.make(flags.Parser("sweep", SweepSettings, ABOUT, EXAMPLES).given(argv))


def run(argv: Sequence[str]) -> int:
    planned = resolve(argv)
    if (launcher.launched_size() or 1) > 1:
        raise FlagError("a sweep starts its own ranks. Run it without a launcher, with --ranks N.")
    if planned.options.parallel:
        raise FlagError("--parallel is for cluster jobs: here the runs take turns. Remove it.")
    from trainer.cli import preflight  # It is slow to import, and `submit` has no use for it.

    supervisor.check_ranks(planned.options.ranks)
    for trial in planned.trials:
        preflight.training(trial.runs[0].resolved)
    record = Record(planned)
    left, total = _resume(record), len(planned.runs)
    usual = signal.signal(signal.SIGTERM, signal.default_int_handler)  # Wait for the run to save.
    try:
        for number, each in enumerate(left, total - len(left) + 1):
            console.say(f"\nRun {number} of {total}: {each.name}")
            record.ended(each, _train(each, planned.options.ranks))
    except KeyboardInterrupt:
        without = ", without --overwrite," * planned.overwrites
        raise TrainerError(f"the sweep was interrupted. Run it again{without} to resume.") from None
    finally:
        signal.signal(signal.SIGTERM, usual)
    return _conclude(record)


def submit(chosen: SubmitSettings, planned: grid.Grid) -> int:
    """Train each run as a cluster job, and wait for them all."""
    record = Record(planned)
    made = {each.name: plans.make(chosen, record, each) for each in planned.runs}
    disk.request(made.values())
    model_format.warn(made.values())
    if chosen.job.dry_run:
        console.result("---\n".join(p.to_yaml() for p in made.values()).rstrip("\n"))
        return 0

    from trainer.cluster import api  # The Kubernetes client is slow to import.
    from trainer.sweep import jobs

    cluster = api.Cluster(chosen.cluster)
    left = _resume(record)
    again = {each.name: plans.make(chosen, record, each) for each in left if each.defaults}
    disk.request(again.values())
    made |= again
    jobs.run_all(cluster, record, [jobs.Job(each, made[each.name]) for each in left])
    return _conclude(record)


def _resume(record: Record) -> list[grid.Run]:
    left, runs, trials = record.resume(), record.grid.runs, record.grid.trials
    done = f", of which {len(runs) - len(left):,} finished earlier" * (len(left) < len(runs))
    size = f"{console.count(len(trials), 'setting')} in {console.count(len(runs), 'run')}"
    console.say(f"Sweep: {size}{done}. The results go to {record.path}")
    return left


def _train(each: grid.Run, ranks: int) -> TrainerError | None:
    try:
        supervisor.train(each.settings, ranks)
    except TrainerError as error:
        console.warn(f"this run failed, and the sweep goes on: {error}")
        return error
    return None


def _conclude(record: Record) -> int:
    """Print the results, and return the exit status: 2 only if nothing but wrong input failed."""
    ranking = record.ranking()
    console.say("")
    if record.grid.options.json:
        console.json_result(record.to_json())
    else:
        console.result(ranking.text())
    if not (failures := record.failures(ranking)):
        return 0
    causes: dict[str, list[str]] = {}
    for path, error in failures.items():
        causes.setdefault(str(error), []).append(path)
    console.say(
        f"error: {len(failures):,} of {console.count(len(record.grid.runs), 'run')} failed. The "
        "same command tries the unfinished ones again."
    )
    for cause, paths in causes.items():
        console.say("\n".join([*(f"  {path}" for path in paths), f"    {cause}"]))
    return min(error.exit_code for error in failures.values())
