"""Transient faults are ridden out, and never leave a wrong file."""

import math
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import psutil
import pytest

from trainer import storage
from trainer.storage import s3_client


def test_the_test_server_listens_on_loopback_only(s3_server):
    sockets = psutil.Process(s3_server.process.pid).net_connections()
    assert {end.ip for s in sockets for end in (s.laddr, s.raddr) if end} == {"127.0.0.1"}


@pytest.mark.parametrize("status", [500, 503])
def test_every_operation_outlasts_a_few_errors(bucket, s3_proxy, status):
    path = f"{bucket}/run/file"
    for operation, expected in [
        (lambda: storage.write_bytes(path, b"x"), None),
        (lambda: storage.exists(path), True),
        (lambda: storage.read_bytes(path), b"x"),
        (lambda: storage.list_files(bucket), ["run/file"]),
        (lambda: storage.fetch(path).read_bytes(), b"x"),
        (lambda: storage.delete(path), None),
    ]:
        fault = s3_proxy.fail(status, times=3)
        assert operation() == expected
        assert fault.hits == 3
    assert not storage.exists(path)


@pytest.mark.parametrize("code", ["ThrottlingException", "RequestLimitExceeded", "RequestTimeout"])
def test_throttling_is_retried_though_its_status_is_400(bucket, s3_proxy, code):
    fault = s3_proxy.fail(400, code=code, times=2)
    storage.write_bytes(f"{bucket}/file", b"x")
    assert (fault.hits, storage.read_bytes(f"{bucket}/file")) == (2, b"x")


def test_pauses_double_until_the_fault_is_called_an_outage(bucket, s3_proxy, monkeypatch):
    pauses = []
    monkeypatch.setattr(s3_client, "_FIRST_PAUSE", 0.25)
    clock = SimpleNamespace(sleep=pauses.append, monotonic=time.monotonic)
    monkeypatch.setattr(s3_client, "time", clock)
    s3_proxy.fail(503, times=math.inf)
    with pytest.raises(storage.Unavailable, match="HTTP 503 SlowDown"):
        storage.write_bytes(f"{bucket}/file", b"x")
    for pause, longest in zip(pauses, [0.25, 0.5, 1, 2, 4, 8], strict=True):
        assert longest / 2 <= pause <= longest


def test_an_outage_is_never_read_as_a_missing_file(bucket, s3_proxy):
    path = f"{bucket}/file"
    storage.write_bytes(path, b"x")
    s3_proxy.outage = True
    for operation in (storage.exists, storage.read_bytes, storage.list_files, storage.fetch):
        with pytest.raises(storage.Unavailable, match=s3_proxy.endpoint):
            operation(path)
    s3_proxy.heal()
    assert storage.read_bytes(path) == b"x"


def test_a_store_that_has_stopped_is_unavailable(bucket, s3_proxy):
    s3_proxy.stop()
    with pytest.raises(storage.Unavailable, match="cannot connect"):
        storage.check_writable(bucket)


@pytest.mark.parametrize("fault", ["cut_upload", "corrupt_upload", "lose_answer"])
def test_a_damaged_upload_is_sent_again(bucket, s3_proxy, large, fault):
    whole = getattr(s3_proxy, fault)(containing="small")
    part = getattr(s3_proxy, fault)(containing="partNumber=2")
    storage.write_bytes(f"{bucket}/small", large[:100_000])
    storage.write_bytes(f"{bucket}/large", large)
    assert (whole.hits, part.hits) == (1, 1)
    assert sum("partNumber" in target for _, target in s3_proxy.requests) == 4
    assert storage.read_bytes(f"{bucket}/small") == large[:100_000]
    assert storage.read_bytes(f"{bucket}/large") == large


def test_an_upload_that_keeps_breaking_leaves_the_old_file_and_no_parts(
    bucket, s3_proxy, large, plain_client, monkeypatch
):
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "2")
    storage.write_bytes(f"{bucket}/file", b"old")
    s3_proxy.cut_upload(times=math.inf)
    for content in (large[:100_000], large):
        with pytest.raises(storage.Unavailable):
            storage.write_bytes(f"{bucket}/file", content)
        assert storage.read_bytes(f"{bucket}/file") == b"old"
    assert not plain_client.list_multipart_uploads(Bucket=bucket[5:]).get("Uploads")


def test_an_upload_whose_last_answer_is_lost_is_recognised(bucket, s3_proxy, large):
    s3_proxy.lose_answer(method="POST", containing="uploadId")
    gone = {"code": "NoSuchUpload", "method": "POST", "containing": "uploadId", "times": math.inf}
    s3_proxy.fail(404, **gone)
    storage.write_bytes(f"{bucket}/file", large)
    assert storage.read_bytes(f"{bucket}/file") == large
    with pytest.raises(storage.Unavailable):  # This time the file there is an older one.
        storage.write_bytes(f"{bucket}/file", large[::-1])


def test_a_cut_download_carries_on(bucket, s3_proxy, large):
    storage.write_bytes(f"{bucket}/file", large)
    cut = s3_proxy.cut_download(times=4)
    assert storage.fetch(f"{bucket}/file").read_bytes() == large
    assert cut.hits == 4
    s3_proxy.cut_download()
    assert storage.read_bytes(f"{bucket}/file") == large


def test_a_download_that_keeps_breaking_is_an_outage(bucket, s3_proxy):
    storage.write_bytes(f"{bucket}/file", b"rows")
    s3_proxy.cut_download(times=math.inf)
    with pytest.raises(storage.Unavailable, match="the connection broke"):
        storage.fetch(f"{bucket}/file")


def test_1001_keys_are_listed_though_the_second_page_fails_once(bucket, s3_proxy, plain_client):
    names = [f"{number}.json" for number in range(1001)]

    def put(name):
        plain_client.put_object(Bucket=bucket[5:], Key=f"many/{name}", Body=b"")

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(put, names))
    second_page = s3_proxy.fail(containing="continuation-token")
    assert storage.list_files(f"{bucket}/many") == sorted(names)
    assert second_page.hits == 1
    assert storage.expand(f"{bucket}/many/*.json") == [f"{bucket}/many/{n}" for n in sorted(names)]
