"""`make rehearse-image`: the Dockerfile's images are built, and run the manifest's own commands."""

import json
import pickle
import re
from pathlib import Path

import numpy as np
import pytest

from benchmarks.gpu import step as steps
from tests import runs, support
from tests.cluster.support import container
from tests.slow import containers
from trainer import demo, storage

pytestmark = pytest.mark.timeout(3600)
STEPS = 150
WHO_AM_I = """
import json, os, shutil, trainer
status = dict(line.split(":", 1) for line in open("/proc/self/status"))
paths = "/home/trainer", "/home/trainer/.ssh", "/opt/trainer"
print(json.dumps({
    "user": [os.getuid(), int(status["CapBnd"], 16), int(status["NoNewPrivs"])],
    "package": trainer.__file__.split("/")[1:3],
    "writable": [path for path in paths if os.access(path, os.W_OK)],
    "compilers": list(filter(shutil.which, ["cc", "gcc", "nvcc"])),
}))
"""
GPU_PARTS = """
import ctypes, json, os, pathlib, pickle, subprocess, sysconfig
from trainer.kernels.gpu import ptx
cuda = sysconfig.get_path("platlib") + "/nvidia/cuda_nvcc"
found = ptx.compiled(pickle.load(open("/home/trainer/.ssh/kernels", "rb")), 90)
for each in found.values():
    pathlib.Path("kernel.ptx").write_text(each.text)
    subprocess.run([f"{cuda}/bin/ptxas", "-arch=sm_90a", "kernel.ptx"], check=True)
ctypes.CDLL("libnccl.so.2")
print(json.dumps([len(found), os.path.exists(f"{cuda}/nvvm/libdevice/libdevice.10.bc")]))
"""


@pytest.fixture(scope="module", params=["cpu", "gpu"])
def image(request):
    with containers.built(request.param) as found:
        yield found


@pytest.fixture
def on_a_rank(image, network, render_job, tmp_path):
    """What a script prints as JSON. `files` lie beside the job's keys."""

    def run(script, **files):
        manifest = render_job("--cpu-only --workers 1")
        words = container(manifest, "Launcher")["args"]
        words[words.index("-m") :] = ["-c", script]
        job = containers.Job(image, network, tmp_path, manifest)
        for name, data in files.items():
            (job.keys / name).write_bytes(data)
        job.worker(0)
        launcher = job.launcher()
        assert launcher.wait() == 0, launcher.log
        return json.loads(launcher.log)

    return run


def test_a_rank_runs_the_images_own_files_with_no_privileges(on_a_rank):
    assert on_a_rank(WHO_AM_I) == {
        "user": [1000, 0, 1],
        "package": ["opt", "trainer"],
        "writable": ["/home/trainer"],
        "compilers": [],
    }


def test_the_demo_needs_no_network(image, network, render_job, tmp_path):
    job = containers.Job(image, network, tmp_path, render_job("--cpu-only --workers 2"))
    workers, launcher = [job.worker(0), job.worker(1)], job.launcher()
    assert launcher.wait() == 0, launcher.log
    assert "fused kernels" in launcher.log
    assert "warning" not in launcher.log
    assert [worker.log for worker in workers] == ["", ""]


def test_an_elastic_run_on_s3_outlives_a_worker(
    image, network, render_job, s3_server, bucket, tmp_path
):
    keys = s3_server.environment() | {"AWS_ENDPOINT_URL": network.publish(s3_server.port)}
    storage.write_bytes(f"{bucket}/train.jsonl", Path(demo.FILES["train"]).read_bytes())
    flags = (
        f"--model {support.TINY} --train {bucket}/train.jsonl --max-steps {STEPS} --log-every 1 "
        f"--eval-every {STEPS} --batch-size 12 --learning-rate 2e-5 --threads 1"
    )
    size = "--cpu-only --workers 2 --min-workers 1 --env-from-secret aws"
    manifest = render_job(f"{size} -- {flags} --output {bucket}/run")
    job = containers.Job(image, network, tmp_path / "job", manifest, {"aws": keys})
    workers, launcher = [job.worker(0), job.worker(1)], job.launcher()
    launcher.await_line(f"step 1/{STEPS}")
    assert workers[0].delete() == 0  # Its preStop hook has the ranks save.
    assert launcher.wait() == 0, launcher.log
    assert re.findall(r"Starting the ranks on (\d)", launcher.log) == ["2", "1"]

    run = storage.fetch(f"{bucket}/run")
    (restart,) = runs.summary(run)["restarts"]
    assert f"interrupted after step {restart['step']} " in launcher.log
    runs.here(*flags.split(), "--output", tmp_path / "unbroken")
    np.testing.assert_allclose(runs.losses(run), runs.losses(tmp_path / "unbroken"), atol=1e-4)


@pytest.mark.parametrize("image", ["gpu"], indirect=True)
def test_the_gpu_image_compiles_a_steps_triton_kernels(on_a_rank):
    job = steps.job_for_gpu(model=support.TINY, max_steps=1, **demo.FILES)
    (call,) = steps.Step.of(job).calls(1)
    kernels = list(set(call.plan.kernels.values()))
    assert len(kernels) > 5
    assert on_a_rank(GPU_PARTS, kernels=pickle.dumps(kernels)) == [len(kernels), True]
