import json
import shutil

import numpy as np
import pytest
import safetensors.numpy

from tests import runs
from tests.serving.models import MODELS, commanded


@pytest.fixture(scope="session")
def models(small_inputs, tmp_path_factory):
    """Run folders whose heads are far from their small start, so that any error shows."""
    folder, random = tmp_path_factory.mktemp("serving"), np.random.default_rng(0)
    rows = [row for row in runs.ROWS[:60] if row["labels"]]
    data = {
        "multilabel": rows,
        "classify": [{"text": row["text"], "label": row["labels"][0]} for row in rows],
    }
    for name, flags in MODELS.items():
        train = runs.write_rows(folder / f"{name}.jsonl", data[flags[1]])
        runs.here(
            *(*flags, "--model", small_inputs / "bert", "--train", train, "--max-steps", 1),
            *("--max-length", 37, "--dev-fraction", 0, "--output", folder / name),
        )
        weights = runs.weights(folder / name)
        for key, value in weights.items():
            if not key.startswith(("bert.encoder.", "bert.embeddings.")):
                weights[key] = 0.5 * random.standard_normal(value.shape, np.float32)
        path = folder / name / "model" / "model.safetensors"
        with safetensors.safe_open(path, "numpy") as file:
            metadata = file.metadata()
        path.write_bytes(safetensors.numpy.save(weights, metadata))
    return {name: folder / name for name in MODELS}


@pytest.fixture(scope="session")
def model(models):
    return models["multilabel-cls"]


@pytest.fixture(scope="session")
def predicted(models, tmp_path_factory):
    folder = tmp_path_factory.mktemp("predicted")
    return {name: commanded("predict", model, folder) for name, model in models.items()}


@pytest.fixture
def windowed(model, tmp_path):
    folder = shutil.copytree(model / "model", tmp_path / "windowed")
    card = json.loads((folder / "trainer.json").read_text())
    (folder / "trainer.json").write_text(json.dumps(card | {"window_overlap": 8}))
    return folder
