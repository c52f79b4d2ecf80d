"""`--report-to`, against a real MLflow server on loopback and W&B's offline mode."""

import json
import select
import signal
import socket
import struct
import subprocess
import sys
import urllib.request
from contextlib import suppress

import mlflow
import psutil
import pytest
from wandb.proto.wandb_internal_pb2 import Record

from tests import runs, support
from tests.cluster.control_plane import eventually
from trainer.training import trackers


def answers(url):
    with suppress(OSError):
        return urllib.request.urlopen(f"{url}/health", timeout=5).status == 200


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("mlflow"), support.free_port()
    flags = ["--host=127.0.0.1", f"--port={port}", "--workers=1"]
    flags += [f"--backend-store-uri=sqlite:///{folder}/mlflow.db"]
    with pytest.MonkeyPatch.context() as patch, (folder / "log").open("w") as log:
        patch.setenv("MLFLOW_SERVER_ENABLE_JOB_EXECUTION", "false")
        command = [sys.executable, "-m", "mlflow", "server", *flags]
        process = psutil.Popen(command, cwd=folder, stdout=log, stderr=subprocess.STDOUT)
    try:
        url = f"http://127.0.0.1:{port}"
        eventually(lambda: answers(url), "MLflow's server")
        yield url
    finally:
        for member in (*process.children(recursive=True), process):
            with suppress(psutil.NoSuchProcess):
                member.kill()
        process.wait()


@pytest.fixture
def records(server, monkeypatch, request):
    """A function that gives this test's runs, as MLflow's own client reads them."""
    monkeypatch.setenv("MLFLOW_TRACKING_URI", server)
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", request.node.name)
    client = mlflow.MlflowClient(server)
    experiment = client.create_experiment(request.node.name)
    return lambda: client.search_runs([experiment])


def curve(record, name):
    points = mlflow.MlflowClient().get_metric_history(record.info.run_id, name)
    return sorted((point.step, point.value) for point in points)


def assert_is_whole(record, run):
    assert record.info.status == "FINISHED"
    assert curve(record, "train/loss") == [(line["step"], line["loss"]) for line in runs.steps(run)]
    evaluations = [line for line in runs.lines(run / "metrics.jsonl") if "dev" in line]
    assert curve(record, "dev/score") == [(at["step"], at["dev"]["score"]) for at in evaluations]
    assert record.data.metrics["final/dev/score"] == runs.summary(run)["dev"]["score"]
    assert record.data.params["learning_rate"] == "0.003"


@pytest.fixture
def silent():
    """A port that accepts connections and never answers."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield listener


def address(listener):
    return f"127.0.0.1:{listener.getsockname()[1]}"


def test_a_resumed_run_continues_its_record_and_a_new_one_does_not(records, small_flags, tmp_path):
    run = tmp_path / "run"
    flags = (*small_flags, "--output", run, "--report-to", "mlflow", "--eval-every", 500)
    with runs.Launched(tmp_path / "log", *flags, "--max-steps", 1000) as job:
        job.until(lambda: "step 1/" in job.said)
        job.process.send_signal(signal.SIGTERM)
        assert job.end() == 1
    (stopped,) = records()
    assert stopped.info.status == "KILLED"
    assert 0 < len(curve(stopped, "train/loss")) < 1000

    said = runs.here(*flags, "--max-steps", 1000)
    (resumed,) = records()
    assert f"runs/{stopped.info.run_id}" in said
    assert_is_whole(resumed, run)

    runs.here(*flags, "--max-steps", 2, "--overwrite")
    (new,) = (record for record in records() if record.info.run_id != resumed.info.run_id)
    assert_is_whole(new, run)


@pytest.mark.parametrize("fault", ["refuses", "hangs", "was-not-asked-for"])
def test_a_run_finishes_without_its_tracker_and_is_reported_later(
    fault, records, silent, small_flags, tmp_path, monkeypatch
):
    flags = (*small_flags, "--max-steps", 4, "--output", tmp_path / "run")
    with monkeypatch.context() as patch:
        down = address(silent) if fault == "hangs" else f"127.0.0.1:{support.free_port()}"
        patch.setenv("MLFLOW_TRACKING_URI", f"http://user:hunter2@{down}")
        patch.setattr(trackers, "_LONG_WAIT", 3 if fault == "hangs" else 60)
        asked = fault != "was-not-asked-for"
        said = runs.here(*flags, *["--report-to", "mlflow"] * asked)
    assert said.count("cannot report to MLflow") == asked
    assert "hunter2" not in said
    assert (runs.summary(tmp_path / "run")["steps"], records()) == (4, [])

    assert "already finished" in runs.here(*flags, "--report-to", "mlflow")
    (record,) = records()
    assert_is_whole(record, tmp_path / "run")


def offline_records(file):
    """W&B's log is LevelDB's: blocks of 32 KiB, with records that may be cut between them."""
    data, at, pieces = file.read_bytes(), 7, b""
    while at + 7 <= len(data):
        if (room := -at % 32768) in range(1, 7):
            at += room
            continue
        _, size, kind = struct.unpack_from("<IHB", data, at)
        pieces, at = pieces + data[at + 7 : at + 7 + size], at + 7 + size
        if kind in (1, 4):  # A whole record, or the last piece of one.
            yield Record.FromString(pieces)
            pieces = b""


def values(items):
    return {item.key or "/".join(item.nested_key): json.loads(item.value_json) for item in items}


def test_wandb_offline_keeps_one_id_and_uses_no_network(silent, small_flags, tmp_path, monkeypatch):
    for name in ("WANDB_BASE_URL", "HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"):
        monkeypatch.setenv(name, f"http://{address(silent)}")
    for name in ("WANDB_DIR", "WANDB_CACHE_DIR", "WANDB_CONFIG_DIR", "WANDB_DATA_DIR"):
        monkeypatch.setenv(name, str(tmp_path))
    run = tmp_path / "run"
    flags = (*small_flags, "--max-steps", 6, "--checkpoint-every", 3, "--output", run)
    assert "Reporting to W&B: offline" in runs.here(*flags, "--report-to", "wandb")
    runs.rewind(run, 3)
    assert "Resuming" in runs.here(*flags, "--report-to", "wandb")

    first, second = sorted(tmp_path.glob("wandb/offline-run-*/*.wandb"))
    assert first.name == second.name
    found = list(offline_records(second))
    logged = [values(record.history.item) for record in found if record.HasField("history")]
    assert [line["train/loss"] for line in logged] == runs.losses(run)
    final = values(item for record in found for item in record.summary.update)
    assert final["final/dev/score"] == runs.summary(run)["dev"]["score"]
    assert not select.select([silent], [], [], 0)[0]
