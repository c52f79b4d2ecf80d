"""Every command and flag in the docs and in `--help` is one that the real parsers accept."""

import functools
import importlib
import re
import sys
from pathlib import Path
from unittest import mock

import pytest
from horovod.runner import launch

from tests import doc_pages
from tests.support import ROOT
from trainer.cli import flags
from trainer.cli.main import COMMANDS
from trainer.errors import UsageError

MAKEFILES = (ROOT / "Makefile").read_text() + (ROOT / "docker/image.mk").read_text()
BENCHMARKS = "".join(path.read_text() for path in ROOT.glob("benchmarks/*.py"))
OTHER_PROGRAMS = {"--bind-to", "--xla_gpu_cuda_data_dir", *re.findall(r'"(--[\w-]+)"', BENCHMARKS)}
PLACEHOLDERS = {"IMAGE": "registry.example.com/trainer"}
every_page = pytest.mark.parametrize("page", doc_pages.PAGES, ids=lambda page: page.name)


def module(command):
    assert command in COMMANDS, f"there is no command {command}"
    return importlib.import_module(f"trainer.cli.{command.replace('-', '_')}")


@functools.cache
def parser(command):
    with (
        mock.patch.object(flags.Parser, "print_help", autospec=True) as shown,
        pytest.raises(SystemExit),
    ):
        module(command).run(["--help"])
    return shown.call_args.args[0]


def check_flags(words, commands):
    """Each flag belongs to one of the commands, as does a choice that follows it."""
    settings = [item for command in commands for item in parser(command).declared.values()]
    negatable = [item for item in settings if item.negatable]
    for word, following in zip(words, [*words[1:], ""], strict=False):
        if not re.match(r"--\w", word) or word in ("--help", "--version"):
            continue
        flag, _, value = word.partition("=")
        found = [item for item in settings if item.flag == flag]
        found += [item for item in negatable if f"--no-{item.flag[2:]}" == flag]
        assert found, f"there is no {flag} for {' '.join(words)}"
        if (value := value or following)[:1].islower() and all(item.choices for item in found):
            assert any(value in item.choices for item in found), f"{flag} does not take {value}"


def trainer_words(words):
    """The trainer's command and arguments, once make or the launcher has accepted its own."""
    if words[0] == "make":
        for word in words[1:]:
            name, is_variable, _ = word.partition("=")
            known = rf"\$\({name}\)" if is_variable else rf"(?m)^{name}:"
            assert re.search(known, MAKEFILES), f"the Makefile has no {name}"
        return None
    if words[0] == "horovodrun":
        if "trainer" not in words:
            return None
        with mock.patch.object(sys, "argv", words):
            words = launch.parse_args().command
    rest = ["submit", *words[1:]] if words[0] == "jobs/submit.py" else words[1:]
    rest = rest[2:] if words[0].startswith("python") else rest
    return rest if rest and not rest[0].startswith("-") else ["train", *rest]


def check_whole(words):
    """The command is complete, and its settings go together. The files that it names are made."""
    words = trainer_words([PLACEHOLDERS.get(word, word) for word in words])
    if words is None or words[-1] in ("--help", "--version"):
        return
    for word in words:
        if re.fullmatch(r"\w[\w/-]*\.[a-z]+", word) and not Path(word).exists():
            Path(word).parent.mkdir(parents=True, exist_ok=True)
            Path(word).write_text("train: train.jsonl\n")  # It may be read as a job file.
    if words[0] == "audit":  # It takes any training command.
        words = ["train", *(word for word in words[1:] if word != "--json")]
    module(words[0]).resolve(words[1:])


def check_mention(span):
    """Prose may name part of a command, or a flag alone."""
    span = re.sub(r"[][]", "", span)
    if span.startswith("--") and re.split("[ =]", span)[0] not in OTHER_PROGRAMS:
        check_flags(span.split(), COMMANDS)
    for found in doc_pages.commands(span):
        if (found := trainer_words(found)) and not found[0].isupper():
            passes_on = {"submit": COMMANDS, "audit": ["audit", "train"]}
            module(found[0])
            check_flags(found[1:], passes_on.get(found[0], found[:1]))


@pytest.fixture(autouse=True)
def _scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "train.jsonl").touch()
    (tmp_path / "jobs").mkdir()
    for job in ROOT.glob("jobs/*.*"):
        (tmp_path / "jobs" / job.name).symlink_to(job)


@every_page
def test_commands_in_blocks_are_accepted(page):
    for words in doc_pages.commands(doc_pages.script(page)):
        print(*words)
        check_whole(words)


@every_page
def test_commands_and_flags_in_prose_exist(page):
    googles = doc_pages.spans("".join(doc_pages.first_column(page, "`run_classifier.py`")))
    for span in doc_pages.spans(page.read_text()):
        if span not in googles:
            check_mention(span)


@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_examples_that_are_accepted(command):
    shown = parser(command).format_help().partition("\nexamples:\n")[2].partition("\n\n")[0]
    examples = list(doc_pages.commands(shown))
    assert examples
    for words in examples:
        assert trainer_words(words)[0] == command
        check_whole(words)


def test_a_flag_takes_the_same_values_in_every_command():
    """But for `export --format`, which names a kind of model, and not of table."""
    first = {}
    for command in COMMANDS:
        for item in parser(command).declared.values():
            takes = (item.kind, item.repeated, item.choices)
            key = (item.flag, (command, item.flag) == ("export", "--format"))
            assert first.setdefault(key, takes) == takes, (command, item.flag)


@pytest.mark.parametrize(
    "line",
    [
        "trainer predict --model runs/a --data new.csv",
        "trainer fit",
        "horovodrun -np 2 python -m trainer --epoch 2",
        "horovodrun python -m trainer",
        "jobs/submit.py --workers 2 --dry-run",
        "make tests",
        "make test ARG=x",
    ],
)
def test_a_wrong_command_is_noticed(line):
    (words,) = doc_pages.commands(line)
    with pytest.raises((AssertionError, UsageError, SystemExit)):
        check_whole(words)


@pytest.mark.parametrize("span", ["--epoch", "--head lstm", "trainer logs NAME [--json]", "make x"])
def test_a_wrong_mention_is_noticed(span):
    with pytest.raises(AssertionError):
        check_mention(span)
