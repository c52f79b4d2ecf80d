"""Damaged checkpoints, changed commands, rival jobs, full disks and outages lose nothing."""

import json
import shlex
import shutil
import signal
import subprocess
import time

import numpy as np
import pytest

from tests import runs, support
from tests.runs import Launched
from trainer import storage
from trainer.training.writer import BackgroundWriter

NEWEST, OLDER = "checkpoints/step-00000012", "checkpoints/step-00000008"


@pytest.fixture(scope="module")
def flags(small_flags):
    return (*small_flags, "--max-steps", 12, "--checkpoint-every", 8)


@pytest.fixture(scope="module")
def unbroken(flags, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    runs.here(*flags, "--output", folder)
    return folder


@pytest.fixture
def finished(unbroken, tmp_path):
    return shutil.copytree(unbroken, tmp_path / "a copy")


@pytest.fixture
def killed(finished):
    """As if killed just before its end."""
    (finished / "summary.json").unlink()
    shutil.rmtree(finished / "model")
    with (finished / "metrics.jsonl").open("a") as log:
        log.write('{"step": 13, "lo')
    return finished


def assert_as_unbroken(run, unbroken, dev_rounding=0):
    def untimed(folder):
        """The log and the result, and apart from them the dev losses."""
        timed = ("time", "examples_per_second", "tokens_per_second")
        lines = runs.lines(folder / "metrics.jsonl")
        found = [{k: v for k, v in line.items() if k not in timed} for line in lines]
        found.append({k: runs.summary(folder)[k] for k in ("weights_sha256", "best_step", "dev")})
        return found, [each["dev"].pop("loss") for each in found if "dev" in each]

    (ours, our_losses), (theirs, their_losses) = untimed(run), untimed(unbroken)
    assert ours == theirs
    np.testing.assert_allclose(our_losses, their_losses, rtol=dev_rounding)
    np.testing.assert_equal(runs.weights(run), runs.weights(unbroken))


def replace(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[-9] ^= 1
    path.write_bytes(data)


DAMAGE = {
    "is corrupt": lambda folder: flip_a_bit(folder / "state-00.safetensors"),
    "is cut short": lambda folder: (folder / "state-00.safetensors").write_bytes(b"x"),
    "is missing": lambda folder: (folder / "metrics.jsonl").unlink(),
    "never completed": lambda folder: (folder / "manifest.json").unlink(),
    "manifest is corrupt": lambda f: replace(f / "manifest.json", '"updates": 12', '"updates": 13'),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_checkpoint_falls_back_to_the_one_before(flags, killed, unbroken, damage):
    DAMAGE[damage](killed / NEWEST)
    said = runs.here(*flags, "--output", killed)
    assert "warning: the checkpoint of step 12" in said
    assert damage in said
    assert "Resuming from the checkpoint of step 8" in said
    assert_as_unbroken(killed, unbroken)
    assert len(list((killed / "tensorboard").iterdir())) == 1


def test_the_last_checkpoint_alone_restores_the_best_model(flags, killed, unbroken):
    shutil.rmtree(killed / OLDER)
    assert "step 12." in runs.here(*flags, "--output", killed, "--token-cap", 99, "--log-every", 5)
    assert_as_unbroken(killed, unbroken, dev_rounding=1e-6)  # Dev is scored in other micro-batches.


def test_a_finished_run_is_left_alone_wherever_its_inputs_lie(flags, finished, small_inputs):
    before = runs.files(finished)
    inputs = shutil.copytree(small_inputs, finished.parent / "inputs")
    moved = ("--model", inputs / "bert", "--train", inputs / "train.jsonl")
    assert "already finished" in runs.here(*flags, *moved, "--output", finished)
    assert runs.files(finished) == before


def test_another_run_is_refused_with_what_differs(flags, finished):
    before = runs.files(finished)
    other = runs.write_rows(finished.parent / "other.jsonl", runs.ROWS[1:68])
    said = runs.here(*flags, "--seed", 1, "--train", other, "--output", finished, status=2)
    for part in (
        "--seed was 42 and is now 1",
        f"is now {other}",
        "--overwrite",
        f"--model {finished}",
    ):
        assert part in said
    assert "is in --output" in runs.here(
        *flags, "--model", finished, "--output", finished, status=2
    )
    assert runs.files(finished) == before


def test_overwrite_and_retention_delete_only_the_trainers_files(flags, finished):
    mine = ["notes.txt", "model/README.md", f"{OLDER}/why.txt", "inputs/train.jsonl"]
    for name in mine:
        (finished / name).parent.mkdir(exist_ok=True)
        (finished / name).write_text("mine")
    runs.here(
        *flags, "--max-steps", 7, "--checkpoint-minutes", 1e-9, "--overwrite", "--output", finished
    )
    assert all((finished / name).read_text() == "mine" for name in mine)
    kept = sorted(path.parent.name for path in finished.glob("checkpoints/*/manifest.json"))
    assert len(kept) == 2
    assert kept[-1] == "step-00000007"
    assert len(runs.losses(finished)) == 7


def test_a_folder_that_is_not_a_run_is_never_overwritten(flags, small_inputs, tmp_path):
    folder = shutil.copytree(small_inputs / "bert", tmp_path / "precious")
    assert "not a run folder" in runs.here(*flags, "--output", folder, "--overwrite", status=2)
    assert runs.files(folder) == runs.files(small_inputs / "bert")


@pytest.mark.parametrize("name", ["config.json", f"{NEWEST}/manifest.json"])
def test_a_newer_format_is_refused_and_kept(flags, killed, name):
    version = json.loads((killed / name).read_text())["format_version"]
    replace(killed / name, f'"format_version": {version}', '"format_version": 99')
    assert "Upgrade trainer" in runs.here(*flags, "--output", killed, status=2)
    assert json.loads((killed / name).read_text())["format_version"] == 99


def test_a_newer_model_is_refused(finished, small_inputs):
    replace(finished / "model/trainer.json", '"format_version": 3', '"format_version": 99')
    said = runs.here(
        "evaluate", "--model", finished, "--data", small_inputs / "dev.jsonl", status=2
    )
    assert "Upgrade trainer" in said


def test_the_newer_of_two_jobs_takes_over(flags, unbroken, tmp_path):
    run = tmp_path / "run"
    with Launched(tmp_path / "log", *flags, "--max-steps", 10**6, "--output", run) as older:
        older.until(lambda: len(runs.steps(run)) > 20)
        runs.here(*flags, "--overwrite", "--output", run)
        assert older.end() == 1
    assert "a newer job has taken over" in older.said
    assert_as_unbroken(run, unbroken)


def test_ctrl_c_saves(small_flags, tmp_path):
    run = tmp_path / "run"
    with Launched(tmp_path / "log", *small_flags, "--max-steps", 10**6, "--output", run) as job:
        job.until(lambda: runs.steps(run))
        job.process.send_signal(signal.SIGINT)
        assert job.end() == 1
    assert (run / f"checkpoints/step-{len(runs.steps(run)):08}/manifest.json").exists()


def test_a_full_disk_is_named_and_leaves_the_last_checkpoint_whole(
    flags, killed, unbroken, tmp_path
):
    if subprocess.run(["unshare", "-rm", "true"], capture_output=True).returncode:
        support.unavailable("mount namespaces are not allowed here")
    shutil.rmtree(killed / NEWEST)
    room = sum(len(data) + 4096 for data in runs.files(killed).values()) + 100_000
    disk, after = tmp_path / "disk", tmp_path / "after"
    disk.mkdir()
    script = f"""mount -t tmpfs -o size={room} none {disk} && cp -r '{killed}/.' {disk} &&
        {shlex.join(support.command(*flags, "--output", disk))}; echo $?; cp -r {disk} {after}"""
    done = subprocess.run(["unshare", "-rm", "sh", "-c", script], capture_output=True, text=True)
    assert done.stdout == "1\n", done.stderr
    assert "the disk is full" in done.stderr
    assert "Traceback" not in done.stderr
    assert runs.files(after / OLDER) == runs.files(unbroken / OLDER)
    assert "Resuming from the checkpoint of step 8" in runs.here(*flags, "--output", after)


def test_a_writer_keeps_only_the_newest_waiting_job():
    writer, done = BackgroundWriter("test"), []

    def outage_then_more():
        for number in range(3):
            writer.submit("checkpoint", lambda number=number: done.append(number))
        raise storage.Unavailable("down")

    writer.submit("checkpoint", outage_then_more)
    writer.finish(60)
    assert done == [2]


class TestS3:
    def test_everything_can_lie_in_s3(self, bucket, small_inputs, unbroken, tmp_path):
        for name, data in runs.files(small_inputs).items():
            storage.write_bytes(f"{bucket}/输入 files/{name}", data)
        paths = {"model": "bert", "train": "train.jsonl", "dev": "dev.jsonl"}
        job = {key: f"{bucket}/输入 files/{name}" for key, name in paths.items()}
        job |= {"learning-rate": 3e-3, "log-every": 1, "max-steps": 12, "checkpoint-every": 8}
        storage.write_bytes(f"{bucket}/job.yaml", json.dumps(job).encode())
        storage.write_bytes(f"{bucket}/run10/summary.json", b"a neighbour")
        command = ("--config", f"{bucket}/job.yaml", "--output", f"{bucket}/run1")
        runs.here(*command, "--overwrite")
        storage.delete(f"{bucket}/run1/summary.json")
        storage.write_bytes(f"{bucket}/run1/{NEWEST}/state-00.safetensors", b"cut")
        assert "Resuming from the checkpoint of step 8" in runs.here(*command)

        fetched = storage.fetch(f"{bucket}/run1")
        assert_as_unbroken(fetched, unbroken)
        assert not any(b"secret" in data for data in runs.files(fetched).values())
        assert storage.read_bytes(f"{bucket}/run10/summary.json") == b"a neighbour"
        out = f"{bucket}/out.jsonl"
        runs.here("predict", "--model", f"{bucket}/run1", "--data", job["dev"], "--output", out)
        assert storage.read_bytes(out).count(b"\n") == 33

    def test_write_access_is_checked_before_training(self, flags, bucket, s3_proxy):
        s3_proxy.deny(method="PUT")
        said = runs.here(*flags, "--output", f"{bucket}/run", status=2)
        assert "denied" in said
        assert "step 1/" not in said

    def test_no_success_until_the_model_is_stored(self, flags, bucket, s3_proxy, monkeypatch):
        monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
        s3_proxy.fail(503, times=10**6, method="PUT", containing="model/model.safetensors")
        said = runs.here(*flags, "--output", f"{bucket}/run", "--outage-timeout", 0, status=1)
        assert "step 12/12" in said
        assert "the model could not be stored" in said
        assert not storage.exists(f"{bucket}/run/summary.json")

    def test_ranks_train_through_an_outage_longer_than_the_stall_timeout(
        self, flags, bucket, s3_proxy, unbroken, tmp_path, monkeypatch
    ):
        def fail_from_the_first_log(method, target):
            if method == "PUT" and "metrics" in target:
                s3_proxy.outage, s3_proxy.on_request = True, lambda *request: None

        monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
        s3_proxy.on_request = fail_from_the_first_log
        command = (*flags, "--output", f"{bucket}/run", "--stall-timeout", 8)
        with Launched(tmp_path / "log", *command, ranks=2) as job:
            job.until(lambda: "dev at step 12" in job.said)
            time.sleep(10)
            assert job.process.poll() is None, job.said
            s3_proxy.outage = False
            assert job.end() == 0
        assert "will be tried again" in job.said
        fetched = storage.fetch(f"{bucket}/run")
        np.testing.assert_allclose(runs.losses(fetched), runs.losses(unbroken), atol=1e-4)
        assert runs.summary(fetched)["status"] == "finished"
        assert (fetched / NEWEST / "manifest.json").exists()


def test_a_model_of_another_depth_makes_another_run_though_no_command_gave_layers(flags, killed):
    model = shutil.copytree(flags[flags.index("--model") + 1], killed.parent / "shallow")
    replace(model / "config.json", '"num_hidden_layers": 2', '"num_hidden_layers": 1')
    assert f"is now {model}" in runs.here(*flags, "--model", model, "--output", killed, status=2)
