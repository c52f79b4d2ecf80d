import pytest

from tests import runs
from tests.tagging import made_up


@pytest.fixture(scope="session")
def tag_inputs(tmp_path_factory):
    """65 training rows: with a batch of 16, the last leaves one of two ranks with none."""
    folder = tmp_path_factory.mktemp("tagging")
    made_up.write_model(folder / "bert")
    for name, count, seed in (("train", 65, 0), ("dev", 30, 1)):
        runs.write_rows(folder / f"{name}.jsonl", made_up.sentences(count, seed))
        runs.write_rows(folder / f"roles-{name}.jsonl", made_up.propositions(count, seed))
    return folder


@pytest.fixture(scope="session")
def tag_flags(tag_inputs):
    """The flags of three runs that have, between them, every head and every kind of column.

    Most sentences are longer than a window.
    """

    def flags(prefix, *own):
        files = [(f"--{name}", tag_inputs / f"{prefix}{name}.jsonl") for name in ("train", "dev")]
        return (
            *("--task", "tag", "--model", tag_inputs / "bert", *files[0], *files[1]),
            *("--batch-size", 16, "--learning-rate", 0.02, "--bias-correction", "--log-every", 1),
            *("--max-steps", 40, "--eval-every", 20, "--checkpoint-every", 30, *own),
        )

    columns = [word for name in ("tags", "kinds", "shout") for word in ("--label-column", name)]
    return {
        "softmax": flags("", "--head", "softmax", "--max-length", 12),
        "crf": flags("", *columns, "--feature-column", "case", "--max-length", 8),
        "roles": flags("roles-", "--head", "bilstm-crf", "--lstm-depth", 3, "--max-length", 8),
    }


@pytest.fixture(scope="session")
def taggers(tag_inputs, tag_flags):
    for name, flags in tag_flags.items():
        (tag_inputs / f"{name}.log").write_text(runs.here(*flags, "--output", tag_inputs / name))
    return {name: tag_inputs / name for name in tag_flags}
