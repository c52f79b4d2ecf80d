import os
import signal
import subprocess
import sys

import numpy as np
import pytest

from tests.data.reading import LETTERS, load, save
from tests.support import ROOT
from trainer.data import token_cache
from trainer.data.settings import ReadSettings
from trainer.errors import TrainerError
from trainer.text import wordpiece
from trainer.text.tokenizer import Tokenizer

# A rank that says when it tokenises and, if asked, then hangs until it is killed.
RANK = """
import sys, time
import numpy as np
from tests.data.reading import load
from trainer.text.tokenizer import Tokenizer

measure = Tokenizer.measure
def announced(*arguments):
    print("tokenising", flush=True)
    time.sleep(float(sys.argv[2]))
    return measure(*arguments)
Tokenizer.measure = announced
train = load(sys.argv[1]).train
print(train.take(np.arange(len(train))).ids.sum())
"""


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TRAINER_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache" / "tokens"


@pytest.fixture
def data(tmp_path):
    return save(tmp_path / "train", [{"text": f"Row {n}", "labels": ["a"]} for n in range(100)])


def rank(path, seconds):
    command = [sys.executable, "-c", RANK, path, str(seconds)]
    return subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True)


def checksum(path):
    train = load(path).train
    return str(train.take(np.arange(len(train))).ids.sum())


def entries(cache):
    return sorted(path for path in cache.iterdir() if path.is_dir())


def test_one_rank_tokenises_and_a_killed_one_is_replaced(cache, data):
    with rank(data, 600) as doomed:
        assert doomed.stdout.readline() == "tokenising\n"
        assert [path.suffix for path in entries(cache)] == [".partial"]
        others = [rank(data, 0.3) for _ in range(3)]
        doomed.send_signal(signal.SIGKILL)
    said = sorted(line for other in others for line in other.communicate(timeout=120)[0].split())
    assert said == [checksum(data)] * 3 + ["tokenising"]
    assert [path.suffix for path in entries(cache)] == [""]


def test_a_copy_elsewhere_reuses_the_tokens_and_reports_under_its_own_name(
    cache, tmp_path, monkeypatch, capsys
):
    content, read = "text,label\nfine,a\nbad\n", ReadSettings(skip_bad_rows=True)
    load(save(tmp_path / "first", content), read=read)
    monkeypatch.delattr(Tokenizer, "measure")
    load(save(tmp_path / "second", content), read=read)
    assert f"skipped 1 bad row:\n  {tmp_path}/second, line 3" in capsys.readouterr().err


def test_content_and_settings_each_make_a_new_entry(cache, data, tmp_path):
    load(data)
    load(data, seed=2, dev_fraction=0.5)
    assert len(entries(cache)) == 1
    load(data, max_length=4)
    load(data, max_length=4, window_overlap=0)
    load(data, vocabulary=wordpiece.from_pieces(LETTERS.pieces, lowercase=False))
    load(data, read=ReadSettings(label_separator="a|"))
    load(data, labels=save(tmp_path / "labels", "b\na\n"))
    before = os.stat(data)
    save(tmp_path / "train", (tmp_path / "train").read_text().replace("Row", "Cow"))
    os.utime(data, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert load(data).train.text(0).startswith("Cow")
    assert len(entries(cache)) == 7


@pytest.mark.parametrize("kept", [None, 0, 0.001, 0.99])
def test_a_damaged_entry_is_built_again(cache, data, kept):
    expected = checksum(data)
    (file,) = entries(cache)[0].iterdir()
    os.remove(file) if kept is None else os.truncate(file, int(kept * file.stat().st_size))
    assert checksum(data) == expected


def test_a_late_bad_row_is_reported_before_any_is_tokenised(cache, tmp_path, monkeypatch):
    monkeypatch.delattr(Tokenizer, "measure")
    with pytest.raises(TrainerError, match="line 9002"):
        load(save(tmp_path / "train", "text,label\n" + "fine,a\n" * 9000 + "a,b,c\n"))


def test_entries_unused_for_a_month_go(cache, data):
    load(data, max_length=5)
    (old,) = entries(cache)
    load(data, max_length=6)
    os.utime(old, (0, 0))
    load(data, max_length=7)
    assert len(entries(cache)) == 2
    assert not old.exists()


def test_a_file_that_changes_while_it_is_read_is_not_cached(cache, data, monkeypatch):
    read_rows = token_cache.read_rows

    def growing(*arguments):
        with open(data, "a") as file:
            file.write('{"text": "late", "labels": []}\n')
        return read_rows(*arguments)

    monkeypatch.setattr(token_cache, "read_rows", growing)
    with pytest.raises(TrainerError, match="changed while it was being read"):
        load(data)
    assert entries(cache) == []
