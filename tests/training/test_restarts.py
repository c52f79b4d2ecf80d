"""What a run tells of itself as data: its status while it runs, and its restarts afterwards."""

import json
import shutil
import time
from unittest.mock import Mock

import pytest

from tests import runs
from trainer.training import heartbeat, restarts


def test_the_status_file_follows_the_run(small_flags, tmp_path, monkeypatch):
    file, seen, update = tmp_path / "status.json", [], heartbeat.update
    monkeypatch.setenv(heartbeat.VARIABLE, str(file))

    def update_and_read(**facts):
        update(**facts)
        seen.append(json.loads(file.read_text()))

    monkeypatch.setattr(heartbeat, "update", update_and_read)
    runs.here(*small_flags, "--max-steps", 2, "--output", tmp_path / "run")
    assert [(status["phase"], status.get("step")) for status in seen] == [
        ("starting", None),
        ("training", 1),
        ("training", 2),
        ("evaluating", 2),
        ("training", 2),
        ("finishing", 2),
    ]
    assert seen[-1]["loss"] == pytest.approx(runs.losses(tmp_path / "run")[-1], abs=1e-4)
    assert (seen[-1]["ranks"], seen[-1]["steps"], seen[-1]["seconds_left"]) == (1, 2, 0)


def test_the_summary_has_each_restart_and_the_time_lost(small_flags, tmp_path, monkeypatch):
    flags = (*small_flags, "--max-steps", 4, "--checkpoint-every", 2, "--output", tmp_path)
    runs.here(*flags)
    assert runs.summary(tmp_path)["restarts"] == []
    began = time.time()
    for hours in (1, 3):
        (tmp_path / "summary.json").unlink()
        shutil.rmtree(tmp_path / "checkpoints/step-00000004")
        monkeypatch.setattr(restarts, "time", Mock(**{"time.return_value": began + 3600 * hours}))
        runs.here(*flags)
    # The second restart loses only the time since the first, though both resume from step 2.
    assert runs.summary(tmp_path)["restarts"] == [
        {"step": 2, "world_size_before": 1, "world_size": 1, "seconds_lost": lost}
        for lost in (pytest.approx(3600, abs=600), pytest.approx(7200, abs=0.2))
    ]
