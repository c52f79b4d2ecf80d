"""`predict` and `embed` to a folder of parts: read back by others, killed, and refused."""

import gzip
import io
import json
import shutil
import signal
import threading

import duckdb
import numpy as np
import pandas
import pyarrow
import pytest
from pyarrow import parquet

from tests import runs, support
from trainer import storage
from trainer.data import stream
from trainer.inference import forward
from trainer.inference.predictor import Predictor
from trainer.serving.output.base import JsonLines
from trainer.text.tokenizer import Tokenizer

STORED = support.ROOT / "tests/released/format-1-tasks"
CLASSIFIER = STORED / "classify/run"
WORDS = ["ann", "met", "bob", "in", "rome", "the", "walks", "oslo"]


def made_up(count):
    random = np.random.default_rng(0)
    texts = (" ".join(random.choice(WORDS, random.integers(1, 9))) for _ in range(count))
    return [{"id": number, "text": text} for number, text in enumerate(texts)]


ROWS = made_up(60)
USUAL = {
    (forward, "ROWS_AT_ONCE"): forward.ROWS_AT_ONCE,
    (stream, "FEWEST_BYTES"): stream.FEWEST_BYTES,
}


@pytest.fixture(autouse=True)
def data(monkeypatch, tmp_path):
    monkeypatch.setattr(forward, "ROWS_AT_ONCE", 7)
    monkeypatch.setattr(stream, "FEWEST_BYTES", 500)
    monkeypatch.chdir(tmp_path)
    return runs.write_rows(tmp_path / "in.jsonl", ROWS)


def run(output, *flags, command="predict", data="in.jsonl", model=CLASSIFIER, status=0):
    flags = "--model", model, "--data", data, "--output", output, *flags
    return runs.here(command, *flags, status=status)


def parts(folder):
    """The files that Spark would read, in name order."""
    return sorted(path for path in folder.iterdir() if not path.name.startswith(("_", ".")))


def joined(folder):
    return b"".join(path.read_bytes() for path in parts(folder))


def test_the_parts_in_name_order_are_the_single_file(tmp_path):
    run("one.jsonl")
    assert "Wrote 60 predictions to out/" in run("out/")
    assert len(parts(tmp_path / "out")) > 3
    assert (tmp_path / "out/_SUCCESS").read_bytes() == b""
    assert joined(tmp_path / "out") == (tmp_path / "one.jsonl").read_bytes()
    assert duckdb.sql("select id from 'out/*.jsonl'").fetchall() == [(n,) for n in range(60)]


def test_parquet_parts_have_one_schema_whatever_came_late(tmp_path):
    rows = [row | {"number": 1, "big": 2**60 + 1, "empty": []} for row in ROWS]
    rows[-1] |= {"id": "last", "number": 2.5, "big": 0.5, "empty": ["a"], "late": True}
    runs.write_rows(tmp_path / "in.jsonl", rows)
    run("one.parquet", "--keep-columns")
    run("out/", "--keep-columns", "--format", "parquet")
    (schema,) = {parquet.read_schema(path) for path in parts(tmp_path / "out")}
    assert schema.names[:7] == ["id", "text", "number", "big", "empty", "late", "label"]
    assert parquet.read_table("out").equals(parquet.read_table("one.parquet"))
    found = pandas.read_parquet("out")
    assert list(found["id"]) == [*map(str, range(59)), "last"]
    assert list(found["big"][-2:]) == [str(2**60 + 1), "0.5"]
    (total,) = duckdb.sql("select sum(number), count(late) from 'out/*.parquet'").fetchall()
    assert total == (61.5, 1)


@pytest.mark.parametrize("task", ["multilabel", "regress", "tag-crf"])
def test_other_tasks_fill_a_folder_as_they_do_a_file(task, tmp_path):
    shutil.copy(STORED / "dev.jsonl", "in.jsonl")
    run("one.parquet", model=STORED / task / "run")
    run("out/", "--format", "parquet", model=STORED / task / "run")
    assert len(parts(tmp_path / "out")) > 1
    assert len({parquet.read_schema(path) for path in parts(tmp_path / "out")}) == 1
    assert parquet.read_table("out").equals(parquet.read_table("one.parquet"))


def test_vectors_come_with_their_ids(tmp_path):
    for output in ("one.npy", "out/", "one.jsonl"):
        run(output, command="embed")
    found, expected = pandas.read_parquet("out"), np.load("one.npy")
    assert (list(found), list(found["id"])) == (["id", "embedding"], list(range(60)))
    np.testing.assert_array_equal(np.stack(found["embedding"]), expected, strict=True)
    lines = [line["embedding"] for line in runs.lines(tmp_path / "one.jsonl")]
    np.testing.assert_array_equal(np.float32(lines), expected)
    ((last,),) = duckdb.sql("select embedding from 'out/*.parquet' where id = 59").fetchall()
    np.testing.assert_array_equal(last, expected[59])
    assert "only vectors" in run("two.npy", "--keep-columns", command="embed", status=2)


def test_a_prompt_may_be_a_text(tmp_path):
    runs.write_rows(tmp_path / "after.jsonl", [{"text": f"bob walks {r['text']}"} for r in ROWS])
    run("given.npy", "--prompt", "bob walks ", command="embed")
    run("written.npy", command="embed", data="after.jsonl")
    np.testing.assert_allclose(np.load("given.npy"), np.load("written.npy"), atol=1e-5)


def test_top_k_keeps_the_highest_scores(models, tmp_path):
    model = models["multilabel-cls"]
    runs.write_rows(tmp_path / "in.jsonl", [{"text": row["text"]} for row in runs.ROWS[:9]])
    run("all.jsonl", model=model)
    run("top.jsonl", "--top-k", 2, model=model)
    run("top.parquet", "--top-k", 2, model=model)
    table = parquet.read_table("top.parquet").to_pylist()
    lines = runs.lines(tmp_path / "all.jsonl"), runs.lines(tmp_path / "top.jsonl"), table
    for whole, top, row in zip(*lines, strict=True):
        assert len(whole["scores"]) > 2
        expected = sorted(whole["scores"].items(), key=lambda item: -item[1])[:2]
        assert list(top["scores"].items()) == row["scores"] == expected
        assert top["labels"] == whole["labels"]
    assert "Remove it" in run("out/", "--top-k", 2, model=STORED / "regress/run", status=2)
    run("out/", model=STORED / "regress/run")  # No part was finished, so nothing is mixed.


def test_only_missing_parts_are_made_and_each_row_is_tokenised_once(tmp_path, monkeypatch):
    run("out/")
    before, lost = runs.files(tmp_path / "out"), parts(tmp_path / "out")[1]
    texts = [ROWS[line["id"]]["text"] for line in runs.lines(lost)]
    lost.rename(lost.with_name(f".{lost.name}.{'0' * 16}.tmp"))
    seen, pieces = [], Tokenizer.pieces
    monkeypatch.setattr(Tokenizer, "pieces", lambda self, x: seen.extend(x) or pieces(self, x))
    shutil.copy("in.jsonl", "copy.jsonl")
    said = run("out/", "--batch-size", 100, data="copy.jsonl")
    assert f"has {len(before) - 3} of {len(before) - 2} parts already" in said
    assert (seen, runs.files(tmp_path / "out")) == (texts, before)
    assert "Wrote 0 predictions" in run("out/")


def write_padded_rows(path):
    """Two parts at the usual size."""
    rows = [{"id": n, "text": " ".join(WORDS[n:]), "padding": "0" * 20_000} for n in range(6)]
    return runs.write_rows(path, rows)


def test_a_folder_that_a_release_began_is_finished(tmp_path, monkeypatch):
    monkeypatch.setattr(stream, "FEWEST_BYTES", USUAL[stream, "FEWEST_BYTES"])
    write_padded_rows(tmp_path / "in.jsonl")
    begun = runs.files(shutil.copytree(STORED.parent / "output-folder-1", tmp_path / "out"))
    assert "has 1 of 2 parts already" in run("out/", "--top-k", 1, "--text-column", "text")
    assert runs.files(tmp_path / "out").items() > begun.items()
    assert [json.loads(x)["id"] for x in joined(tmp_path / "out").splitlines()] == [*range(6)]


@pytest.mark.parametrize("command", ["suspects", "mine --negatives 1"])
def test_commands_that_write_one_file_refuse_a_folder_first(command, tmp_path):
    runs.write_rows(tmp_path / "in.jsonl", [row | {"label": "long"} for row in ROWS])
    flags = "--model", CLASSIFIER, "--data", "in.jsonl", "--output", "out/"
    said = runs.here(*command.split(), *flags, status=2)
    assert "--output out/ is a folder" in said
    assert "Forward pass" not in said


def test_nothing_else_is_mixed_in(tmp_path):
    run("out/")
    parts(tmp_path / "out")[-1].unlink()
    before = runs.files(tmp_path / "out")
    changed = tmp_path / "changed.jsonl"
    changed.write_text((tmp_path / "in.jsonl").read_text().replace("ann", "bob", 1))
    retrained = shutil.copytree(CLASSIFIER / "model", tmp_path / "retrained")
    with (retrained / "model.safetensors").open("r+b") as file:
        file.seek(-4, io.SEEK_END)
        file.write(np.float32(0.125).tobytes())
    assert "with another --data," in run("out/", data=changed, status=2)
    assert "with another --model," in run("out/", model=retrained, status=2)
    assert "with another --keep-columns," in run("out/", "--keep-columns", status=2)
    assert runs.files(tmp_path / "out") == before
    run("out/", "--overwrite", "--format", "parquet")
    assert {path.suffix for path in parts(tmp_path / "out")} == {".parquet"}
    assert "end it with a slash" in run("out", status=2)
    assert "holds other files" in run("./", "--overwrite", status=2)


def test_a_folder_is_not_overwritten_while_it_is_read(tmp_path):
    run("out/", "--keep-columns")
    before = runs.files(tmp_path / "out")
    assert "being read as --data" in run("out/", "--overwrite", data="out", status=2)
    assert runs.files(tmp_path / "out") == before


def test_a_bad_row_is_named_and_finished_parts_are_kept(tmp_path):
    runs.write_rows(tmp_path / "in.jsonl", [*ROWS[:50], {"txt": "a"}, *ROWS[50:]])
    assert "in.jsonl, line 51: it has no 'text'" in run("out/", status=2)
    kept = joined(tmp_path / "out")
    assert kept.count(b"\n") > 35
    assert not (tmp_path / "out/_SUCCESS").exists()
    assert "skipped 1 bad row:\n  in.jsonl, line 51" in run("out/", "--skip-bad-rows")
    assert joined(tmp_path / "out").startswith(kept)
    assert [json.loads(x)["id"] for x in joined(tmp_path / "out").splitlines()] == [*range(60)]


def test_a_part_that_lost_a_chunk_is_never_stored(tmp_path, monkeypatch):
    calls, encode = iter(range(1000)), JsonLines.encode

    def failing(self, block):
        if next(calls) == 2:
            raise storage.Unavailable("the disk is away")
        return encode(self, block)

    monkeypatch.setattr(JsonLines, "encode", failing)
    assert "the disk is away" in run("out/", status=1)
    run("out/")
    assert [json.loads(x)["id"] for x in joined(tmp_path / "out").splitlines()] == [*range(60)]


def test_reading_and_writing_go_on_while_the_model_runs(monkeypatch):
    """The second chunk's model waits until the first is being encoded and the third is read."""
    met, calls = threading.Barrier(3, timeout=60), {}

    def meeting(owner, name, call):
        function = getattr(owner, name)

        def waiting(*arguments):
            calls[name] = calls.get(name, 0) + 1
            if calls[name] == call:
                met.wait()
            return function(*arguments)

        monkeypatch.setattr(owner, name, waiting)

    monkeypatch.setattr(stream, "FEWEST_BYTES", 10_000)
    meeting(JsonLines, "encode", 1)
    meeting(Predictor, "run_local", 2)
    meeting(Tokenizer, "batch", 3)
    assert "Wrote 60 predictions" in run("out/")


@pytest.mark.parametrize("form", ["jsonl", "parquet"])
def test_parts_without_rows_do_no_harm(form, tmp_path):
    runs.write_rows(tmp_path / "in.jsonl", [{"id": 0, "text": "ann " * 500}, *ROWS[1:3]])
    assert "1 of 3 rows are too long" in run("out/", "--format", form, "--max-length", 16)
    assert len(parts(tmp_path / "out")) > 3
    assert duckdb.sql(f"select id from 'out/*.{form}'").fetchall() == [(0,), (1,), (2,)]
    assert form == "jsonl" or list(pandas.read_parquet("out")["id"]) == [0, 1, 2]


def test_no_rows_give_an_empty_result(tmp_path):
    (tmp_path / "in.jsonl").write_text("")
    for output in ("out/", "out.npy"):
        assert "Wrote 0 vectors" in run(output, command="embed")
    assert len(pandas.read_parquet("out")) == len(np.load("out.npy")) == 0


def test_compressed_and_tiny_files_make_parts_of_the_usual_size(tmp_path):
    (tmp_path / "in").mkdir()
    for number, row in enumerate(ROWS[:20]):
        runs.write_rows(tmp_path / f"in/a{number:02}.jsonl", [row])
    rows = [row | {"noise": np.random.default_rng(row["id"]).bytes(40).hex()} for row in ROWS[20:]]
    packed = gzip.compress(runs.write_rows(tmp_path / "rest", rows).read_bytes())
    (tmp_path / "in/b.jsonl.gz").write_bytes(packed)
    run("out/", data="in")
    ids = [[line["id"] for line in runs.lines(path)] for path in parts(tmp_path / "out")]
    assert [number for part in ids for number in part] == list(range(60))
    assert all(5 <= len(part) <= 15 for part in ids[:1] + ids[-2:])


@pytest.mark.long
def test_a_killed_job_goes_on_in_s3_with_other_ranks(bucket, tmp_path, monkeypatch):
    for (module, name), usual in USUAL.items():  # as the ranks have them, in other processes
        monkeypatch.setattr(module, name, usual)
    rows, out = made_up(60_000), f"{bucket}/out/"
    storage.upload(data := runs.write_rows(tmp_path / "in.jsonl", rows), f"{bucket}/in.jsonl")
    flags = "predict", "--model", CLASSIFIER, "--data", f"{bucket}/in.jsonl", "--threads", 1
    folder = *flags, "--format", "parquet", "--output", out

    def stored():
        return [name for name in storage.list_files(out) if name.startswith("part")]

    for ranks, how in ((2, signal.SIGKILL), (None, signal.SIGTERM)):
        with runs.Launched(tmp_path / "log", *folder, ranks=ranks) as job:
            job.until(lambda had=len(stored()): len(stored()) > had + 1)  # noqa: B008
            (job.rank(1) if ranks else job.process).send_signal(how)
            assert job.process.wait(240) == 1 or ranks
        assert not storage.exists(f"{out}_SUCCESS")
    assert "told to stop" in job.said
    assert "parts already" in support.trainer(*folder, ranks=2).stderr
    assert storage.exists(f"{out}_SUCCESS")
    tables = [parquet.read_table(io.BytesIO(storage.read_bytes(out + name))) for name in stored()]
    support.trainer(*flags, "--output", tmp_path / "three.parquet", ranks=3)
    run(tmp_path / "one.parquet", data=data)
    for found in (pyarrow.concat_tables(tables), parquet.read_table(tmp_path / "three.parquet")):
        assert found["id"].to_pylist() == list(range(60_000))
        assert found.equals(parquet.read_table(tmp_path / "one.parquet"))


@pytest.mark.long
def test_a_bad_row_of_one_rank_stops_all_with_one_message(tmp_path):
    runs.write_rows(tmp_path / "in.jsonl", [*made_up(6000), {"txt": "a"}])
    flags = "--model", CLASSIFIER, "--data", "in.jsonl", "--output", "out/"
    said = support.trainer("predict", *flags, ranks=2, status=2).stderr
    assert said.count("in.jsonl, line 6001: it has no 'text'") == 1
    assert parts(tmp_path / "out")
