"""Which launchers start ranks that can train together. tests/slow/test_slurm.py runs real Slurm."""

import subprocess
import sys

import pytest

from tests import support
from trainer import launcher

SRUN = {
    "SLURM_STEP_NUM_TASKS": "8",
    "SLURM_STEP_TASKS_PER_NODE": "3(x2),2",
    "SLURM_PROCID": "7",
    "SLURM_NODEID": "2",
    "SLURM_LOCALID": "1",
}
PMIX = {"PMIX_RANK": "7"}
MPIRUN = {"OMPI_COMM_WORLD_SIZE": "4", "OMPI_COMM_WORLD_RANK": "3", "PMIX_RANK": "3"}
MPIRUN |= {"OMPI_COMM_WORLD_LOCAL_SIZE": "4", "OMPI_COMM_WORLD_LOCAL_RANK": "3"}
ALONE = (None, 0, 1, 0)


@pytest.mark.parametrize(
    ("variables", "place"),
    [
        (SRUN | PMIX, (8, 7, 2, 1)),
        (SRUN | PMIX | {"SLURM_NODEID": "1"}, (8, 7, 3, 1)),
        (SRUN | MPIRUN, (4, 3, 4, 3)),  # mpirun starts its daemons with srun.
        ({"SLURM_NTASKS": "8", "SLURM_PROCID": "0"}, ALONE),  # A batch script itself.
        (SRUN | {"SLURM_PTY_PORT": "1"}, ALONE),  # The shell of `srun --pty`.
        (PMIX | {"SLURM_STEP_NUM_TASKS": "1"}, ALONE),
    ],
)
def test_where_a_process_stands(monkeypatch, variables, place):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert launcher.obstacle() is None
    found = (launcher.launched_size(), launcher.rank(), launcher.local_size())
    assert (*found, launcher.local_rank()) == place


@pytest.mark.parametrize(
    ("variables", "advice"),
    [
        (SRUN | {"SLURM_PROCID": "0", "SLURM_LOCALID": "0"}, "srun --mpi=pmix"),
        ({"SLURM_NTASKS": "2", "SLURM_PROCID": "0", "SLURM_STEP_ID": "0"}, "srun --mpi=pmix"),
        ({"PMIX_RANK": "0"}, "mpirun -np"),
    ],
)
def test_tasks_that_would_train_apart_are_refused(tmp_path, variables, advice):
    said = support.trainer("--output", tmp_path / "run", env=variables, status=2).stderr
    assert advice in said
    assert not (tmp_path / "run").exists()


def test_horovods_elastic_launcher_is_refused(tmp_path):
    hosts = tmp_path / "hosts.sh"
    hosts.write_text("#!/bin/sh\necho localhost:2\n")
    hosts.chmod(0o755)
    launch = ["horovodrun", "-np", "2", "--min-np", "1", "--host-discovery-script", hosts]
    launch += ["--network-interface", "lo"]  # Or it waits for a second host before it starts any.
    command = [*launch, sys.executable, "-m", "trainer", "--output", tmp_path / "run"]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=120)
    assert done.returncode == 1
    assert b"submit --min-workers" in done.stderr
    assert not (tmp_path / "run").exists()
