"""Signals, locales and full disks: a message or a clean stop, and nothing left behind."""

import io
import json
import signal
import subprocess
import sys

import pytest

from tests import runs, support
from trainer.training import signals


@pytest.mark.parametrize(("before", "stops"), [(signal.SIG_DFL, True), (signal.SIG_IGN, False)])
def test_sighup_asks_to_save_and_stop_except_under_nohup(before, stops):
    original = signal.signal(signal.SIGHUP, before)
    try:
        with signals.stop_request() as requested:
            signal.raise_signal(signal.SIGHUP)
            assert requested.is_set() == stops
    finally:
        signal.signal(signal.SIGHUP, original)


def test_evaluate_in_an_ascii_locale(small_inputs, tmp_path, monkeypatch):
    rows = [{"text": row["text"], "label": "é好😀"[n % 3]} for n, row in enumerate(runs.ROWS[:9])]
    data, run = runs.write_rows(tmp_path / "rows.jsonl", rows), tmp_path / "run"
    flags = "--task", "classify", "--dev-fraction", 0, "--max-steps", 1
    runs.here(*flags, "--train", data, "--model", small_inputs / "bert", "--output", run)

    def printed(*flags):
        monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "ascii"))
        runs.here("evaluate", "--model", run, "--data", data, *flags)
        return sys.stdout.buffer.getvalue()

    assert json.loads(printed("--json"))["per_label"].keys() == set("é好😀")
    assert rb"\u597d" in printed()


def test_audit_onto_a_full_disk(small_inputs):
    flags = "--train", small_inputs / "train.jsonl", "--model", small_inputs / "bert", "--json"
    with open("/dev/full", "w") as full:
        done = subprocess.run(
            support.command("audit", *flags), stdout=full, stderr=subprocess.PIPE, text=True
        )
    assert done.returncode == 1
    assert done.stderr.splitlines()[-1].startswith(
        "error: cannot write to standard output (No space"
    )
    assert "Traceback" not in done.stderr
