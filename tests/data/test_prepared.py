"""`trainer prepare`, and what a run reads of its folder. No TensorFlow: the rows are compared."""

import dataclasses
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

from tests import runs
from tests.data.reading import delimited, save
from tests.task_rows import flags_for
from trainer import settings
from trainer.cli import train
from trainer.data import order, pages, prepared, shards
from trainer.data.audit import audit
from trainer.errors import UsageError
from trainer.models.embedding import Recipe
from trainer.models.pretrained import describe
from trainer.tasks import registry
from trainer.text.tokenizer import Tokenizer
from trainer.training import sharding
from trainer.training.prepared_settings import adopted
from trainer.training.starting_point import StartingPoint

RELEASED = Path(__file__).parents[1] / "released" / "prepared-1"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return runs.write_model(tmp_path_factory.mktemp("model") / "bert")


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr(sharding, "PIECE", 1000)


def loaded(*flags):
    """The rows of `trainer train` with these flags."""
    chosen = train._build(adopted(train._given([*map(str, flags)])))
    start = StartingPoint.of(describe(chosen.model.model, chosen.model.lowercase))
    return start.load(
        settings.changed(chosen, **({} if chosen.task else start.task_settings(chosen)))
    )


def described(corpus):
    """All that a run takes from its rows."""
    found = {
        "labels": corpus.labels,
        "length": corpus.max_length,
        "input": corpus.schema.trained_on,
    }
    found |= {"details": corpus.schema.details(), "audit": json.dumps(audit(corpus).to_json())}
    for name, split in corpus.splits.items():
        rows = np.arange(len(split))
        tokens = json.dumps(dataclasses.asdict(split.take(rows)), default=np.ndarray.tolist)
        targets = split.targets(rows).tolist(), split.groups.tolist()
        places = [split.where(row) for row in rows], split.whole_texts(), split.left_out
        assert [*split.texts(rows[::-1])] == [(split.text(n), split.pair(n)) for n in rows[::-1]]
        found[name] = split.facts(), tokens, targets, places
    return found | {"trained": corpus.trained.take(np.arange(len(corpus.trained))).ids.tolist()}


def table(path, count=120):
    rows = [(row["text"], row["labels"][0] if row["labels"] else "no") for row in runs.ROWS[:count]]
    return save(path, delimited([("text", "label"), *rows]))


@pytest.mark.parametrize("scored", ["--dev", "--test"])
@pytest.mark.parametrize("task", registry.installed())
def test_every_task_gets_the_rows_of_its_files(model, tmp_path, task, scored):
    flags = [scored if word == "--dev" else word for word in flags_for(task, tmp_path)]
    flags += ["--model", model, "--dev-fraction", 0.25]
    runs.here("prepare", *flags, "--output", tmp_path / "out")
    expected = described(loaded(*flags))
    for file in tmp_path.glob("*.jsonl"):
        file.unlink()
    found = loaded("--train", tmp_path / "out", "--model", model)
    assert len([*(tmp_path / "out" / "train").iterdir()]) > 1
    assert found.audited
    assert described(found) == expected


@pytest.mark.parametrize(
    "more", [["--seed", 7], ["--folds", 3, "--fold", 2], ["--dev-fraction", 0]]
)
def test_a_run_may_hold_out_other_rows(model, tmp_path, more):
    flags = ["--train", table(tmp_path / "rows.csv"), "--model", model]
    runs.here("prepare", *flags, "--output", tmp_path / "out")
    found = described(loaded("--train", tmp_path / "out", "--model", model, *more))
    assert found == described(loaded(*flags, *more))
    assert found != described(loaded(*flags))


def test_large_data_keeps_its_dev_under_any_seed(model, tmp_path, monkeypatch):
    flags = ["--train", table(tmp_path / "rows.csv"), "--model", model]
    runs.here("prepare", *flags, "--output", tmp_path / "out")
    monkeypatch.setattr(order, "windows_for", lambda rows, tokens: 2)
    found = loaded("--train", tmp_path / "out", "--model", model, "--seed", 7)
    assert found.audited
    assert described(found) == described(loaded(*flags))


def test_pieces_agree_on_labels_lines_and_skipped_rows(model, tmp_path):
    labels = ["Spam"] * 40 + ["ham", "spam"] * 40 + ["late"] * 10
    rows = [(f"{row['text']}\nmore", label) for row, label in zip(runs.ROWS, labels, strict=False)]
    rows[100] = ("one", "cell", "too many")
    flags = ["--train", save(tmp_path / "rows.csv", delimited([("text", "label"), *rows]))]
    flags += ["--model", model, "--task", "classify", "--label-case", "merge", "--skip-bad-rows"]
    runs.here("prepare", *flags, "--output", tmp_path / "out")
    found = loaded("--train", tmp_path / "out", "--model", model)
    assert found.labels == ("Spam", "ham", "late")
    assert "line 202" in audit(found).skipped["train"]["rows"][0]
    assert described(found) == described(loaded(*flags))


def test_the_label_list_and_the_corpus_come_along(model, tmp_path):
    passages = save(tmp_path / "more.jsonl", [{"body": row["text"]} for row in runs.ROWS[:30]])
    searching = [*flags_for("retrieval", tmp_path), "--corpus", passages, "--corpus-column", "body"]
    listing = [
        *flags_for("classify", tmp_path),
        "--labels",
        save(tmp_path / "l.jsonl", "2\n0\n1\n9\n"),
    ]
    expected = {}
    for name, flags in {"searching": searching, "listing": listing}.items():
        runs.here("prepare", *flags, "--model", model, "--output", tmp_path / name)
        expected[name] = described(loaded(*flags, "--model", model))
    for file in tmp_path.glob("*.jsonl"):
        file.unlink()
    found = {name: loaded("--train", tmp_path / name, "--model", model) for name in expected}
    assert {name: described(corpus) for name, corpus in found.items()} == expected
    assert all(corpus.audited for corpus in found.values())
    assert len(found["searching"].dev.related["corpus"]) == 30
    assert found["listing"].labels == ("2", "0", "1", "9")


def test_a_start_reads_no_token_and_no_text(model, tmp_path, monkeypatch):
    flags = ["--train", table(tmp_path / "rows.csv"), "--model", model]
    runs.here("prepare", *flags, "--output", tmp_path / "out")
    monkeypatch.setenv("TRAINER_CACHE", str(tmp_path / "empty"))
    names, read = set(), shards.Shard.read
    monkeypatch.setattr(shards.Shard, "read", lambda s, n, *at: names.add(n) or read(s, n, *at))
    corpus = loaded("--train", tmp_path / "out", "--model", model)
    assert sum(audit(corpus).examples.values()) == 120
    assert all(split.digest() and len(split.used_ids(9999)) for split in corpus.splits.values())
    assert names == {"paired", "row"}


def test_a_tagger_starts_without_a_pass_for_its_spans(model, tmp_path, monkeypatch):
    flags = ["--test" if word == "--dev" else word for word in flags_for("tag", tmp_path)]
    runs.here("prepare", *flags, "--model", model, "--output", tmp_path / "out")
    monkeypatch.delattr("trainer.tasks.tag.arrays.split")
    assert len(loaded("--train", tmp_path / "out", "--model", model).splits) == 3


def test_it_goes_on_with_the_missing_shards_alone(model, tmp_path, monkeypatch):
    out, data = tmp_path / "out", table(tmp_path / "rows.csv")
    command = ["prepare", "--train", data, "--model", model, "--output", out]
    runs.here(*command)
    whole = runs.files(out)
    for gone in (out / "_SUCCESS", out / "prepared.json", sorted((out / "train").iterdir())[2]):
        gone.unlink()
    with pytest.raises(UsageError, match="has not finished"):
        loaded("--train", out, "--model", model)
    calls, measure = [], Tokenizer.measure_rows
    monkeypatch.setattr(Tokenizer, "measure_rows", lambda *a: calls.append(1) or measure(*a))
    assert "Going on" in runs.here(*command)
    runs.here(*command)
    assert (runs.files(out), len(calls)) == (whole, 1)

    assert "another --max-length" in runs.here(*command, "--max-length", 9, status=2)
    table(tmp_path / "rows.csv", 100)
    assert "another --train" in runs.here(*command, status=2)
    runs.here(*command, "--overwrite")
    assert sum(map(len, loaded("--train", out, "--model", model).splits.values())) == 100
    assert runs.files(out).keys() & whole.keys() == {"_SUCCESS", "_manifest.json", "prepared.json"}


def test_what_would_give_other_tokens_is_refused(model, tmp_path):
    other = runs.write_model(tmp_path / "other", runs.ROWS[:50])
    flags = [*flags_for("retrieval", tmp_path), "--model", model, "--max-length", 6]
    runs.here("prepare", *flags, "--output", tmp_path / "out")
    for more, words in (
        (["--model", other], f"the tokenizer of --model {model}"),
        (["--no-lowercase"], "the tokenizer of"),
        (["--max-length", 64], "with --max-length 6,"),
        (["--task", "classify"], "for --task retrieval"),
        (["--text-column", "passage"], "another --text-column"),
        (["--query-prompt", "ask: "], "another --query-prompt"),
    ):
        with pytest.raises(UsageError, match=words):
            loaded("--train", tmp_path / "out", "--model", model, *more)
    chosen = train._build(adopted({"train": str(tmp_path / "out")}))
    prompted = StartingPoint(
        describe(str(model)).vocabulary, recipe=Recipe(prompts={"query": "q: "})
    )
    with pytest.raises(UsageError, match="whose prompts"):
        prompted.load(chosen)
    assert loaded("--train", tmp_path / "out", *flags[-4:], "--similarity-scale", 5).audited


def test_a_bad_row_and_a_damaged_shard_are_named(model, tmp_path, monkeypatch):
    data, out = table(tmp_path / "rows.csv"), tmp_path / "out"
    runs.here("prepare", "--train", data, "--model", model, "--output", out)
    shard = sorted((out / "train").iterdir())[1]
    shard.write_bytes(shard.read_bytes()[:-200])
    monkeypatch.setenv("TRAINER_CACHE", str(tmp_path / "empty"))
    with pytest.raises(UsageError, match=f"{shard} is damaged"):
        described(loaded("--train", out, "--model", model))
    shutil.copy(min(shard.parent.iterdir()), shard)
    monkeypatch.setenv("TRAINER_CACHE", str(tmp_path / "empty too"))
    with pytest.raises(UsageError, match=f"{shard} is not the shard"):
        loaded("--train", out, "--model", model)
    with open(data, "a") as file:
        file.write("a,b,c\n")
    said = runs.here(
        "prepare", "--train", data, "--model", model, "--output", out / "new", status=2
    )
    assert "rows.csv, line 122" in said
    assert not (out / "new" / "train").exists()


def test_pages_give_what_the_array_has_from_a_cache_that_cannot_hold_it(tmp_path, monkeypatch):
    monkeypatch.setenv("TRAINER_CACHE", str(tmp_path))
    monkeypatch.setenv(pages.SIZE_VARIABLE, "1")
    chance, whole = np.random.default_rng(0), np.arange(900_000).reshape(-1, 3)
    one, two = (pages.Paged("x", whole.shape, int, lambda a, b: whole[a:b]) for _ in range(2))
    for _ in range(40):
        paged, start = (one, two)[chance.integers(2)], int(chance.integers(len(whole)))
        rows = chance.integers(start, len(whole), chance.integers(0, 9))
        for at in (rows, start, -1, slice(start, start + 30_000), slice(9, 2), (rows, 1)):
            np.testing.assert_array_equal(paged[at], whole[at], strict=True)
    assert (one + 1).sum() == two.sum() + whole.size == whole.sum() + whole.size
    assert sum(file.stat().st_size for file in (tmp_path / "pages").iterdir()) < 1.01 * 2**20


def test_the_released_format_opens(tmp_path):
    folder = shutil.copytree(RELEASED / "folder", tmp_path / "moved")
    flags = ["--model", runs.write_model(tmp_path / "bert", runs.lines(RELEASED / "rows.jsonl"))]
    found, files = (
        loaded("--train", folder, *flags),
        loaded("--train", RELEASED / "rows.jsonl", *flags),
    )
    assert found.audited
    assert (found.labels, audit(found).positives) == (files.labels, audit(files).positives)
    for name in ("train", "dev"):
        assert described(found)[name][:3] == described(files)[name][:3]
    shard = safetensors.numpy.load_file(min((folder / "train").iterdir()))
    assert (
        bytes(shard["text"])
        .decode()
        .startswith(prepared.Folder.at(str(folder)).split("train").text(0))
    )
