"""Only a folder of parts can be gone on with, and so be elastic."""

import pytest

from tests.cluster.support import container, value_after

ELASTIC = "--cpu-only --workers 3 --min-workers 2 --spot"
READS = "--model s3://b/run --data s3://b/in.jsonl"


@pytest.mark.parametrize("command", ["predict", "embed"])
def test_a_folder_may_be_elastic_and_a_file_may_not(command, render_job, cluster_command):
    job = render_job(f"{ELASTIC} -- {command} {READS} --output s3://b/out/")
    assert container(job, "Launcher")["command"][-2:] == ["elastic", "2"]
    assert value_after("--output", job) == "s3://b/out/"
    for output, message in (("out.jsonl", "with a slash"), ("out/ --overwrite", "at each retry")):
        flags = f"{ELASTIC} -- {command} {READS} --output s3://b/{output}"
        assert message in cluster_command(f"submit --dry-run {flags}", status=2).err
