"""`make rehearse-slurm`: srun and jobs/train.sbatch, against Debian's Slurm."""

import re

import pytest

from tests import runs, support
from tests.cluster.control_plane import eventually
from tests.slow.slurm import Slurm

SCRIPT = support.ROOT / "jobs/train.sbatch"
pytestmark = pytest.mark.timeout(1800)


@pytest.fixture(scope="module")
def slurm(tmp_path_factory):
    with Slurm(tmp_path_factory.mktemp("slurm")) as cluster:
        cluster.start()
        yield cluster


def test_tasks_train_together_under_pmix(slurm, small_flags, tmp_path):
    flags = (*small_flags, "--max-steps", 6, "--output")
    slurm.run("srun", "--mpi=pmix", "--ntasks=2", *support.command(*flags, tmp_path / "two"))
    slurm.run("srun", "--ntasks=1", *support.command(*flags, tmp_path / "one"))
    summary = runs.summary(tmp_path / "two")
    assert (summary["world_size"], len(set(summary["weights_sha256"]))) == (2, 1)
    assert runs.losses(tmp_path / "two") == pytest.approx(runs.losses(tmp_path / "one"), abs=1e-5)


@pytest.mark.parametrize("mpi", ["none", "pmi2"])
def test_other_ways_to_start_tasks_are_refused_once(slurm, small_flags, tmp_path, mpi):
    command = support.command(*small_flags, "--output", tmp_path / "run")
    said = slurm.run("srun", f"--mpi={mpi}", "--ntasks=2", *command, status=2).stderr
    assert said.count("srun --mpi=pmix") == 1, said
    assert not (tmp_path / "run").exists()


def test_the_script_saves_before_the_time_limit_and_requeues(slurm, small_flags, tmp_path):
    """The run is too long for one slice, and is cancelled once the second has taken a step."""
    run, log = tmp_path / "run", tmp_path / "log"
    options = ("--ntasks=2", "--cpus-per-task=1", "--time=4", "--signal=B:USR1@150")
    flags = (*small_flags, "--max-steps", 10**6, "--eval-every", 10**6, "--output", run)
    job = slurm.run("sbatch", "--parsable", *options, f"--output={log}", SCRIPT, *flags).stdout
    eventually(lambda: log.exists() and "requeueing" in log.read_text(), "the signal", 300)
    saved = int(re.search(r"interrupted after step (\d+)", log.read_text())[1])
    resumed = f"Resuming from the checkpoint of step {saved}."
    eventually(lambda: f"step {saved + 1}/" in log.read_text(), "the second slice", 400)
    assert resumed in log.read_text()
    assert "Restarts=1" in slurm.run("scontrol", "show", "job", job.strip()).stdout
    slurm.run("scancel", job.strip())
    print(f"\nsaved and resumed at step {saved}")


def test_the_script_ends_as_the_trainer_does(slurm, small_flags, tmp_path):
    submit = ("sbatch", "--wait", "--cpus-per-task=1", f"--output={tmp_path}/log", SCRIPT)
    slurm.run(*submit, *small_flags, "--max-steps", 2, "--output", tmp_path / "run")
    assert runs.summary(tmp_path / "run")["status"] == "finished"
    slurm.run(*submit, *small_flags, "--test", tmp_path / "missing.csv", status=2)
    slurm.run(*submit, "--overwrite", status=2)
