"""The rendered job, rehearsed: real sshd and Open MPI, in pods made of Linux namespaces."""

import json
import re
import subprocess

import psutil
import pytest

from tests import support
from tests.cluster import pods
from tests.cluster.control_plane import eventually
from tests.cluster.support import container
from trainer import storage
from trainer.models import hub

SIZE = "--cpu-only --workers 2 --ranks-per-worker 2"
SLOW_TO_SAVE = """
import os, signal, sys, time
def save(*_):
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    time.sleep(2.5)  # Longer than mpirun would allow.
    os.write(2, b"saved\\n")
    time.sleep(1)
    sys.exit(1)
signal.signal(signal.SIGTERM, save)
os.write(2, b"started\\n")
time.sleep(300)
"""
# Makes mpirun lose, every time, a race with the ssh that it has forked, as it can on a busy node.
SLOW_PARENT = """
#include <sys/syscall.h>
#include <unistd.h>
int setpgid(pid_t process, pid_t group) {
    while (process && syscall(SYS_setpgid, process, group) == 0) usleep(1000);
    return syscall(SYS_setpgid, process, group);
}
"""


def test_ranks_get_the_workers_environment_and_no_privileges(script_job):
    report = """
import json, os, socket
status = dict(line.split(":", 1) for line in open("/proc/self/status"))
seen = [os.environ[name] for name in ("KEY", "MIRROR", "CUDA_VISIBLE_DEVICES")]
facts = [socket.gethostname()[-8:], os.getuid(), int(status["CapBnd"], 16), *seen]
os.write(1, json.dumps(facts).encode() + b"\\n")
"""
    secret = 'it\'s "hunter2"\n$HOME `id` \\'
    flags = f"{SIZE} --name {'n1' * 27} --env 'MIRROR=$(A) 镜像' --env-from-secret keys"
    job = script_job(report, flags, {"keys": {"KEY": secret, "not.a-name": "x"}})
    job.worker(0)
    job.worker(1, in_dns=False)
    launcher = job.launcher()
    launcher.await_line("worker-1 (ssh: Could not resolve")
    job.update_dns()
    assert launcher.wait() == 0, launcher.log
    ranks = sorted(json.loads(line) for line in launcher.log.splitlines() if line.startswith("["))
    assert ranks == [[f"worker-{n}", 1000, 0, secret, "$(A) 镜像", ""] for n in (0, 0, 1, 1)]


def test_a_worker_that_has_answered_is_not_looked_up_again(script_job):
    """CoreDNS remembers for a while that a name did not exist, and may say so at any time."""
    job = script_job("pass", SIZE)
    job.worker(0)
    launcher = job.launcher()
    launcher.await_line("Waiting for demo-worker-1 (")
    job.addresses.clear()
    job.worker(1)
    assert launcher.wait() == 0, launcher.log


@pytest.mark.parametrize(
    ("script", "status", "log"),
    [
        ("raise SystemExit(2)", 2, ""),
        ("import os; os.abort()", 1, "A rank was ended by SIGABRT.\n"),
    ],
)
def test_the_launcher_tells_a_wrong_setting_from_a_crash(script_job, script, status, log):
    job = script_job(script, SIZE)
    workers, launcher = [job.worker(0), job.worker(1)], job.launcher()
    assert (launcher.wait(), launcher.log) == (status, log)
    assert [worker.log for worker in workers] == ["", ""]


def test_the_log_holds_the_ranks_words_and_not_open_mpis_lost_race(script_job):
    job = script_job("import os; os.write(2, b'no end of line ')", SIZE)
    library = ["cc", "-shared", "-fPIC", "-x", "c", "-", "-o", job.keys / "slow.so"]
    subprocess.run(library, input=SLOW_PARENT, text=True, check=True)
    words = container({"spec": job.spec}, "Launcher")["args"]
    words[:0] = ["env", f"LD_PRELOAD={job.spec['sshAuthMountPath']}/slow.so"]
    job.worker(0)
    job.worker(1)
    launcher = job.launcher()
    assert (launcher.wait(), launcher.log) == (0, "no end of line " * 4)


def test_a_cancelled_job_lets_the_ranks_save_and_never_reports_success(script_job):
    """Worker 0 is stopped with the launcher. The ranks of worker 1 hear from the launcher alone."""
    job = script_job(SLOW_TO_SAVE, SIZE)
    workers, launcher = [job.worker(0), job.worker(1)], job.launcher()
    launcher.await_line("started", count=4)
    assert pods.delete_together(launcher, workers[0]) == [1, 0]
    assert launcher.log.count("saved") == 4


def test_a_new_launcher_first_ends_the_ranks_of_a_lost_one(script_job):
    job = script_job("import os, time; os.write(2, b'started'); time.sleep(300)", SIZE)
    workers = [job.worker(0), job.worker(1)]
    lost = job.launcher()
    lost.await_line("started", count=4)
    lost.sandbox.run("ip link set eth0 down")  # Its node vanishes, and closes no connection.
    everything = [p for worker in workers for p in worker.first_process.children(recursive=True)]
    old = [process for process in everything if process.cmdline()[:2] == ["python", "-c"]]
    assert len(old) == 4
    job.launcher().await_line("started", count=4)
    assert not [p for p in old if p.is_running() and p.status() != psutil.STATUS_ZOMBIE]


def test_a_run_from_s3_to_s3_survives_its_workers(
    network, namespace, s3_server, bucket, cluster_command, tmp_path
):
    """One worker is deleted and one killed, and the weights are still the unbroken run's."""
    model = str(hub.folder(support.TINY, weights=True))
    rows = [
        {"text": f"a {word} film, take {number}", "label": word}
        for number in range(40)
        for word in ("good", "bad")
    ]
    (tmp_path / "train.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    keys = s3_server.environment() | {"AWS_ENDPOINT_URL": network.publish(s3_server.port)}
    namespace.add("secrets", "aws", stringData=keys)

    def submit(name):
        cluster_command(
            f"submit {SIZE} --env-from-secret aws -- --task classify --model {model} --layers 1 "
            f"--train {tmp_path}/train.jsonl --output {bucket}/{name} --max-steps 200 "
            "--batch-size 8 --eval-every 200 --checkpoint-every 70"
        )
        job = pods.Job(network, tmp_path / name, namespace.jobs()[name], {"aws": keys})
        return job, [job.worker(0), job.worker(1)], job.launcher()

    def summary(name):
        return json.loads(storage.read_bytes(f"{bucket}/{name}/summary.json"))

    def step(words, log):
        return int(re.search(rf"{words} step (\d+)", log)[1])

    def has_checkpoint_after(number):
        names = storage.list_files(f"{bucket}/broken/checkpoints")
        complete = [re.search(r"\d+", name)[0] for name in names if name.endswith("manifest.json")]
        return max(map(int, complete)) > number

    launcher = submit("unbroken")[2]
    assert launcher.wait() == 0, launcher.log

    job, workers, launcher = submit("broken")
    launcher.await_line("step 1/200")
    everything = [p for pod in (*workers, launcher) for p in pod.first_process.children(True)]
    assert keys["AWS_SECRET_ACCESS_KEY"] not in str([process.cmdline() for process in everything])
    workers[1].delete()  # As a drained or preempted node does.
    workers[1] = job.worker(1)
    launcher.await_line("Kubernetes replaced broken-worker-1")
    launcher.await_line("Resuming")
    stopped = step("interrupted after", launcher.log)
    assert step("checkpoint of", launcher.log) == stopped

    eventually(lambda: has_checkpoint_after(stopped), "the next checkpoint")
    workers[0].kill()
    workers[0].start()
    assert launcher.wait() == 1, launcher.log
    retried = job.launcher()
    assert retried.wait() == 0, retried.log
    assert stopped < step("Resuming from the checkpoint of", retried.log) < 200
    assert summary("broken")["world_size"] == 4
    assert summary("broken")["weights_sha256"] == summary("unbroken")["weights_sha256"]
    assert len(set(summary("broken")["weights_sha256"])) == 1
