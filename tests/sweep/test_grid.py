"""From a sweep's flags to its runs."""

import shlex

import pytest

from trainer.cli import sweep
from trainer.errors import UsageError


def grid(flags):
    return sweep.resolve(shlex.split(f"--train t.csv --output out {flags}"))


def test_every_combination_gets_the_same_seeds():
    made = grid("--vary learning_rate=1e-4,3e-5 --vary bias-correction=true,False --seed 7")
    assert [tuple(trial.settings.values()) for trial in made.trials] == [
        (rate, corrected) for rate in (1e-4, 3e-5) for corrected in (True, False)
    ]
    assert [run.given["seed"] for run in made.runs] == [7] * 4 + [8] * 4 + [9] * 4
    assert made.runs[1].path == "out/bias-correction=false,learning-rate=0.0001/seed-7"
    assert made.runs[1].resolved.optimiser.bias_correction is False


def test_folds_and_a_job_file(tmp_path):
    (tmp_path / "job.yaml").write_text("vary: ['layers=default,2']\nfolds: 2\nlayers: 4\n")
    made = grid(f"--config {tmp_path}/job.yaml")
    assert [(run.name, run.resolved.model.layers) for run in made.runs] == [
        ("layers=default/seed-42-fold-1", None),
        ("layers=2/seed-42-fold-1", 2),
        ("layers=default/seed-42-fold-2", None),
        ("layers=2/seed-42-fold-2", 2),
    ]


def test_any_value_gives_a_folder_of_its_own():
    values = ["a/bert", "b/bert", "bert", "../..", "模型", "模式", "x" * 300, "x" * 301]
    names = [run.name for run in grid(f"--vary model={','.join(values)} --seeds 1").runs]
    assert len(set(names)) == len(values)
    assert all(name.count("/") == 1 and len(name) < 100 for name in names)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--vary epochs", "takes FLAG=A,B"),
        ("--vary learning-rat=1,2", "Did you mean learning-rate"),
        ("--vary epochs=1,x", "--epochs takes a number"),
        ("--vary epochs=1,", "--epochs takes a number"),
        ("--vary epochs=1,1.0", "one value twice"),
        ("--vary epochs=1 --vary epochs=2", "names --epochs twice"),
        ("--vary seed=1,2", "Use --seeds N"),
        ("--vary dev=a,b", "would not compare"),
        ("--vary train=a,b", "Add --dev"),
        ("--vary epochs=1,2 --max-steps 5", "has no effect"),
        ("--vary head=cls,crf --task multilabel", "has no --head crf"),
        ("--vary head=cls,crf", "Name the --task"),
        ("--dev-fraction 0", "leaves none"),
        ("--folds 3 --fold 1", "Remove --fold"),
        ("--folds 3 --dev d.csv", "cannot go with --dev"),
        ("--seeds 1000000000", "the limit is 1,000"),
    ],
)
def test_refusals(flags, message):
    with pytest.raises(UsageError, match=message):
        grid(flags)
