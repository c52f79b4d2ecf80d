"""Every task on every architecture: a compiled run equals a plain one, and can be exported."""

import numpy as np
import pytest

from tests import runs
from tests.models import tiny
from tests.models.test_architecture_runs import assert_resumes_on_two_ranks
from tests.qa import made_up as questions
from tests.retrieval import made_up as searches
from tests.serving.models import export
from tests.tagging import made_up as tagged

TEXTS = runs.ROWS[:24]
NUMBERED = [{"text": row["text"], "label": number % 3} for number, row in enumerate(TEXTS)]
WORDS = [*TEXTS, *questions.WORDS, {"text": " ".join(tagged.WORDS)}]
TASKS = {
    "multilabel --head rcnn": TEXTS,
    "classify": NUMBERED,
    "regress --head mean": NUMBERED,
    "mlm": TEXTS,
    "tag --head softmax": tagged.sentences(24, 0),
    "tag --head crf": tagged.sentences(24, 0),
    "qa": questions.rows(12, 0),
    "retrieval": searches.pairs(0, 24),
    "rerank": searches.pairs(0, 24, negatives=1),
}


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("model_type", tiny.TYPES)
def test_compiled_equals_plain_and_exports(tmp_path, model_type, task):
    tiny.write(tmp_path / "model", model_type, rows=WORDS, num_hidden_layers=2)
    data = runs.write_rows(tmp_path / "rows.jsonl", TASKS[task])
    flags = "--task", *task.split(), "--model", tmp_path / "model", "--train", data
    flags += "--dev-fraction", 0, "--max-steps", 3, "--log-every", 1, "--dropout", 0.1
    plain, compiled = tmp_path / "plain", tmp_path / "compiled"
    runs.here(*flags, "--learning-rate", 1e-3, "--no-xla", "--output", plain)
    runs.here(*flags, "--learning-rate", 1e-3, "--xla", "--output", compiled)
    np.testing.assert_allclose(runs.losses(compiled), runs.losses(plain), atol=1e-4, rtol=1e-4)
    export(compiled, "huggingface" if task == "mlm" else "savedmodel", tmp_path / "export")


@pytest.mark.parametrize("model_type", ["mpnet", "modernbert", "deberta-v2", "albert"])
def test_a_plain_run_resumes_compiled_on_two_ranks(tmp_path, model_type):
    tiny.write(tmp_path / model_type, model_type)
    runs.write_rows(tmp_path / "train.jsonl", runs.ROWS[:40])
    assert_resumes_on_two_ranks(tmp_path, tmp_path, model_type, "--xla")
