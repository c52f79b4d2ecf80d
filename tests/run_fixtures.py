"""A small model and small data, on which a whole run takes a second or two."""

import pytest

from tests import runs


@pytest.fixture(scope="session")
def small_inputs(tmp_path_factory):
    """67 training rows: with a batch of 32, the last leaves one of four ranks with none."""
    folder = tmp_path_factory.mktemp("inputs")
    runs.write_model(folder / "bert")
    for name, rows in (("train", slice(67)), ("dev", slice(67, 100)), ("test", slice(100, 130))):
        runs.write_rows(folder / f"{name}.jsonl", runs.ROWS[rows])
    return folder


@pytest.fixture(scope="session")
def small_flags(small_inputs):
    return (
        *("--model", small_inputs / "bert", "--learning-rate", 3e-3, "--log-every", 1),
        *("--train", small_inputs / "train.jsonl", "--dev", small_inputs / "dev.jsonl"),
    )
