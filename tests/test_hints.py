"""What an unknown flag or job-file key is told, and the page for people from transformers."""

import dataclasses
import re

import pytest
import transformers

from tests import runs
from tests.support import ROOT
from trainer.cli.training_arguments import ADVICE, TABLES

# Those of transformers 4 that version 5 has dropped.
FORMER = {
    *("evaluation_strategy", "group_by_length", "logging_dir", "no_cuda"),
    *("overwrite_output_dir", "save_safetensors", "warmup_ratio"),
}


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("--learning-rte", "--learning-rate"),
        ("--batch_size", "--batch-size"),
        ("--Epochs", "--epochs"),
        ("-epochs", "--epochs"),
        ("--epoch", "--epochs"),
        ("--optimiser", "--optimizer"),
        ("--ouptut", "--output"),
        ("--no-lowercas", "--no-lowercase"),
        ("--checkpoint", "--checkpoint-every"),
        *(
            (far, None)
            for far in (
                *("--lr", "--l", "--gpu", "--verbose", "--momentum", "--num-workers", "--resume"),
                *("--target-column", "--label-smoothing", "--early-stopping", "--max-tokens"),
            )
        ),
    ],
)
def test_a_flag_is_suggested_only_when_it_is_near(typed, meant):
    hint = f" Did you mean {meant}?" if meant else ""
    assert f"unknown flag {typed}.{hint} See" in runs.here("train", typed, "1", status=2)


@pytest.mark.parametrize("command", [["train"], ["audit"], ["submit", "--cpu-only", "--"]])
def test_every_name_from_transformers_gets_its_equivalent_at_once(command):
    pasted = "--per_device_train_batch_size 8 --num-train-epochs=2 --fp16 --do_train"
    lines = runs.here(*command, *pasted.split(), status=2).splitlines()
    expected = ["--batch-size, which is the global", "--epochs", "--precision fp16", "not needed"]
    assert [words in line for words, line in zip(expected, lines, strict=True)] == [True] * 4


def test_a_command_that_does_not_train_gives_no_advice_on_training():
    assert "--epochs" not in runs.here("predict", "--num_train_epochs", "2", status=2)


@pytest.mark.parametrize(
    ("key", "ending"),
    [
        ("warmup_ratio", ADVICE["warmup_ratio"]),
        ("max-grad-norm", "Use --clip-norm."),
        ("batch_sise", "Did you mean batch-size?"),
        ("momentum", "'momentum'."),
        ("config", "'config'."),
    ],
)
def test_a_job_files_keys_get_the_same_hints(tmp_path, key, ending):
    (tmp_path / "job.yaml").write_text(f"seed: 1\n{key}: 1\n")
    said = runs.here("--config", tmp_path / "job.yaml", status=2)
    assert "job.yaml, line 2: unknown setting" in said
    assert said.endswith(f"{ending}\n")


def test_the_names_are_exactly_those_of_the_real_class():
    real = {item.name for item in dataclasses.fields(transformers.TrainingArguments) if item.init}
    assert not real & FORMER
    assert ADVICE.keys() - TABLES["Flags of the example scripts"].keys() == real | FORMER


def test_the_page_has_the_same_tables_as_the_messages():
    """The tests of the docs' flags then also check those that the messages name."""
    sections = (ROOT / "docs/switching.md").read_text().split("\n### ")[1:]
    shown = {
        section.partition("\n")[0]: {
            re.sub("[`,]", "", names): advice
            for names, advice in re.findall(
                r"(?m)^\| (`.*?) \| (.*) \|$", section.partition("\n## ")[0]
            )
        }
        for section in sections
    }
    assert shown == TABLES
