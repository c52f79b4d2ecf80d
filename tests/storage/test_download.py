"""One download for each machine."""

import io
import math
import os
import subprocess
import sys
import threading

import pytest

from trainer import storage
from trainer.errors import UsageError
from trainer.storage import progress, s3, s3_transfer

FETCH = "import sys; from trainer import storage; print(storage.fetch(sys.argv[1]))"


def start_fetch(path):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen([sys.executable, "-c", FETCH, path], text=True, **pipes)


def downloads(proxy):
    return sum(method == "GET" and "?" not in target for method, target in proxy.requests)


def test_ranks_that_ask_at_once_share_one_download(bucket, s3_proxy):
    storage.write_bytes(f"{bucket}/train.jsonl", b"rows")
    all_asking = threading.Barrier(3, timeout=120)
    s3_proxy.on_request = lambda method, target: method == "HEAD" and all_asking.wait()
    ranks = [start_fetch(f"{bucket}/train.jsonl") for _ in range(3)]
    paths, messages = zip(*(rank.communicate() for rank in ranks), strict=True)
    assert downloads(s3_proxy) == 1
    assert "".join(messages) == f"Downloading {bucket}/train.jsonl (4B)\n"
    s3_proxy.on_request = lambda method, target: None
    assert set(paths) == {f"{storage.fetch(f'{bucket}/train.jsonl')}\n"}
    assert downloads(s3_proxy) == 1


def test_a_killed_download_blocks_nobody(bucket, s3_proxy):
    storage.write_bytes(f"{bucket}/file", b"rows")
    s3_proxy.on_request = lambda method, target: method == "GET" and victim.kill()
    victim = start_fetch(f"{bucket}/file")
    victim.communicate()
    assert victim.returncode == -9
    assert storage.fetch(f"{bucket}/file").read_bytes() == b"rows"


def test_a_changed_file_is_fetched_again_and_the_old_copy_kept_while_in_use(bucket):
    storage.write_bytes(f"{bucket}/model/vocab.txt", b"one")
    first = storage.fetch(f"{bucket}/model")
    storage.write_bytes(f"{bucket}/model/vocab.txt", b"two")
    second = storage.fetch(f"{bucket}/model/")
    assert [(copy / "vocab.txt").read_bytes() for copy in (first, second)] == [b"one", b"two"]
    os.utime(first.parent, (0, 0))
    storage.write_bytes(f"{bucket}/model/more", b"")
    storage.fetch(f"{bucket}/model")
    assert (first.exists(), second.exists()) == (False, True)


def test_a_damaged_or_unfinished_copy_is_not_used(bucket, s3_proxy):
    storage.write_bytes(f"{bucket}/file", b"rows")
    s3_proxy.fail(method="GET", times=math.inf)
    with pytest.raises(storage.Unavailable):
        storage.fetch(f"{bucket}/file")
    s3_proxy.heal()
    storage.fetch(f"{bucket}/file").write_bytes(b"r")
    assert storage.fetch(f"{bucket}/file").read_bytes() == b"rows"


def test_a_file_replaced_during_its_download_comes_whole(bucket, s3_proxy, plain_client):
    storage.write_bytes(f"{bucket}/file", b"old")

    def replace(method, target):
        if method == "GET":
            plain_client.put_object(Bucket=bucket[5:], Key="file", Body=b"the new one")

    s3_proxy.on_request = replace
    assert storage.fetch(f"{bucket}/file").read_bytes() == b"the new one"


def test_folder_markers_are_not_files(bucket, plain_client):
    plain_client.put_object(Bucket=bucket[5:], Key="data/", Body=b"")
    storage.write_bytes(f"{bucket}/data/a", b"x")
    assert storage.expand(f"{bucket}/data") == [f"{bucket}/data/a"]
    assert os.listdir(storage.fetch(f"{bucket}/data")) == ["a"]


def test_a_key_cannot_lead_out_of_the_cache(bucket, monkeypatch):
    # SeaweedFS will not hold such a key, and Amazon will.
    listing = [s3_transfer.Entry(f"{bucket}/data/../../file", 1, "tag")]
    monkeypatch.setattr(s3, "entries", lambda folder: listing)
    with pytest.raises(UsageError, match=r"holds `\.\.`"):
        storage.fetch(f"{bucket}/data")


@pytest.mark.parametrize(("terminal", "sign"), [(True, "0%|"), (False, "50% of 2.00kB, 0s left")])
def test_progress_is_a_bar_on_a_terminal_and_lines_in_a_log(monkeypatch, terminal, sign):
    screen = type("Screen", (io.StringIO,), {"isatty": lambda self: terminal})()
    monkeypatch.setattr(sys, "stderr", screen)
    monkeypatch.setattr(progress, "_SECONDS_BETWEEN_LINES", 0)
    with progress.Progress("s3://bucket/file", 2000) as shown:
        shown.advance(1000)
    assert sign in screen.getvalue()
    assert ("\r" in screen.getvalue()) == terminal
