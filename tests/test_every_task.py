"""Each task, with its defaults, trains the same model on two real ranks as in one process."""

import numpy as np
import pytest

from tests import runs, support
from tests.task_rows import flags_for
from trainer.tasks import registry


@pytest.mark.parametrize("task", registry.installed())
def test_two_ranks(small_inputs, tmp_path, task):
    given = [*flags_for(task, tmp_path), "--model", small_inputs / "bert"]
    given += ["--max-steps", 4, "--batch-size", 9, "--log-every", 1]
    alone, shared = tmp_path / "alone", tmp_path / "shared"
    runs.here(*given, "--output", alone)
    support.trainer(*given, "--output", shared, ranks=2)
    assert len(runs.losses(shared)) == 4
    np.testing.assert_allclose(runs.losses(shared), runs.losses(alone), 1e-5, 1e-5)
    ours, theirs = runs.summary(shared), runs.summary(alone)
    assert (ours["world_size"], len(set(ours["weights_sha256"]))) == (2, 1)
    assert ours["dev"]["loss"] == pytest.approx(theirs["dev"]["loss"], 1e-3)
