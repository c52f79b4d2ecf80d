"""`predict` fills a folder in S3 while its spot workers go, through real sshd."""

import json

from tests import runs
from tests.cluster import pods
from tests.cluster.control_plane import eventually
from tests.serving.test_folders import CLASSIFIER, made_up
from trainer import storage
from trainer.cluster.pod import record

ROWS = 200_000


def test_three_workers_then_two_then_one(
    network, namespace, s3_server, bucket, cluster_command, tmp_path
):
    keys = s3_server.environment() | {"AWS_ENDPOINT_URL": network.publish(s3_server.port)}
    namespace.add("secrets", "aws", stringData=keys)
    data, out = runs.write_rows(tmp_path / "in.jsonl", made_up(ROWS)), f"{bucket}/out/"
    size = "--cpu-only --workers 3 --min-workers 1 --spot --env-from-secret aws"
    flags = f"--model {CLASSIFIER} --data {data} --output {out} --threads 1"
    cluster_command(f"submit {size} -- predict {flags}")
    job = pods.Job(network, tmp_path / "job", namespace.jobs()["out"], {"aws": keys})
    workers, launcher = [job.worker(index) for index in range(3)], job.launcher()

    eventually(lambda: workers[0].status.get("step"), "a part", seconds=600)
    workers[0].delete()  # Rank 0's, with notice.
    eventually(lambda: workers[1].status.get("step"), "a part on two workers", seconds=600)
    workers[2].vanish()
    assert launcher.wait(seconds=900) == 0, launcher.log

    assert "Starting the ranks on 1 of 3" in launcher.log
    assert launcher.log.count("parts already") == 2
    assert "Traceback" not in launcher.log
    success, _, *parts = storage.list_files(out)
    assert success == "_SUCCESS"
    lines = b"".join(storage.read_bytes(out + name) for name in parts).splitlines()
    assert [json.loads(line)["id"] for line in lines] == list(range(ROWS))
    assert record.newest(launcher.log.splitlines())["steps"] == len(parts)
