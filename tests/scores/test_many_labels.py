"""With many labels, scoring keeps compressed bytes and reads a block of rows at a time."""

import numpy as np
import pytest

from tests import runs
from trainer.tasks import row_blocks
from trainer.tasks.multilabel import thresholds


def test_levels_are_above_the_same_thresholds_as_their_probabilities():
    grid = thresholds._GRID
    near = [grid, np.nextafter(grid, np.float32(0)), np.nextafter(grid, np.float32(1))]
    values = np.concatenate([*near, [0, 1], np.random.default_rng(0).random(999)], dtype="f4")
    decoded = thresholds.from_levels(thresholds.to_levels(values))
    np.testing.assert_array_equal(decoded[:, None] > grid, values[:, None] > grid)


@pytest.mark.parametrize("task", ["multilabel", "classify"])
def test_compacted_outputs_in_small_blocks_give_the_same_scores_and_loss(
    small_inputs, tmp_path, monkeypatch, task
):
    rows = [row | {"labels": row["labels"][: 1 if task == "classify" else 9]} for row in runs.ROWS]
    data = runs.write_rows(tmp_path / "rows.jsonl", [row for row in rows if row["labels"]])
    flags = "--task", task, "--train", data, "--model", small_inputs / "bert", "--max-steps", 20
    flags += "--learning-rate", 1e-2, "--dev-fraction", 0.3, "--eval-every", 15
    runs.here(*flags, "--output", tmp_path / "whole")
    monkeypatch.setattr(row_blocks, "MOST_CELLS_IN_FP32", 0)
    monkeypatch.setattr(row_blocks, "_CELLS_AT_ONCE", 64)
    runs.here(*flags, "--output", tmp_path / "compacted")
    whole, compacted = (runs.summary(tmp_path / name)["dev"] for name in ("whole", "compacted"))
    del whole["linear_baseline"]  # Its outputs would not fit either.
    for scores in (whole, whole["baseline"]):
        del scores["roc_auc"], scores["average_precision"]  # They need exact probabilities.
    exact, rounded = whole.pop("calibration"), compacted.pop("calibration")
    assert rounded["applied"] == exact["applied"]
    assert rounded["error"] == pytest.approx(exact["error"], abs=0.03)  # It is not cross-fitted.
    assert compacted == whole
    assert whole["loss"] > 0
    said = runs.here(*flags, "--best-metric", "roc_auc", "--output", tmp_path / "no", status=2)
    assert "it needs every probability in memory" in said
    assert b'"U8"' in b"".join(runs.files(tmp_path / "compacted/checkpoints").values())


def test_the_last_checkpoint_is_whole_before_scoring_starts(small_flags, tmp_path, monkeypatch):
    def out_of_memory(*given):
        raise KeyboardInterrupt

    flags = *small_flags, "--max-steps", 2, "--output", tmp_path
    with monkeypatch.context() as patched:
        patched.setattr(thresholds, "tune", out_of_memory)
        runs.here(*flags, status=1)
    assert "Resuming from the checkpoint of step 2" in runs.here(*flags)
    assert [line["step"] for line in runs.lines(tmp_path / "metrics.jsonl") if "dev" in line] == [2]
    assert runs.summary(tmp_path)["best_step"] == 2
