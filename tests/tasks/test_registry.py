"""Finding tasks, and the check that keeps them inside their package."""

import dataclasses
import runpy
import subprocess
import sys
from importlib import metadata

import pytest

from tests.support import ROOT
from trainer import settings
from trainer.errors import UsageError
from trainer.tasks import registry, setting

problems = runpy.run_path(str(ROOT / "scripts/check_tasks.py"))["problems"]


def test_nothing_outside_tasks_asks_which_task_it_runs():
    assert not list(problems(ROOT / "trainer"))


@pytest.mark.parametrize(
    "code",
    [
        "from trainer.tasks.tag.tagging import Tagging",
        "from trainer.tasks import schemas",
        "import trainer.tasks.mlm",
        "if card.task == 'tag': pass",
        "x = config['settings']['task'] in ('regress', 'mlm')",
        "x = job.task.card.head != 'cls'",
        "x = settings.task in TAGGERS",
        "x = PROBLEMS[card.task]",
        "match settings.task:\n case 'tag': pass",
        "x = job.settings.task_options.rules",
        "x = job.task.card.details['tagging']",
    ],
)
def test_the_check_fails_outside_tasks_and_only_there(tmp_path, code):
    for folder in ("tasks", "serving"):
        (tmp_path / "trainer" / folder).mkdir(parents=True)
        (tmp_path / "trainer" / folder / "new.py").write_text(code)
    (found,) = problems(tmp_path / "trainer")
    assert found.startswith("trainer/serving/new.py:1: ")


def test_parsing_flags_imports_neither_tensorflow_nor_numpy():
    code = (
        "import sys; from trainer.cli import audit, predict, train;"
        "train.resolve(['--task', 'tag', '--train', 'x']);"
        "sys.exit(sorted({'numpy', 'tensorflow'} & sys.modules.keys()) or None)"
    )
    subprocess.run([sys.executable, "-c", code], check=True, cwd=ROOT)


def test_setup_registers_the_built_in_tasks(monkeypatch):
    monkeypatch.setattr("setuptools.setup", lambda **given: declared.update(given))
    declared = {}
    runpy.run_path(str(ROOT / "setup.py"))
    lines = declared["entry_points"][registry.GROUP]
    assert dict(line.split(" = ") for line in lines) == registry.BUILT_IN


@pytest.mark.parametrize(
    ("name", "target", "cause"),
    [
        ("new", "absent:SPEC", "No module named 'absent'"),
        ("new", "json:loads", "is not a TaskSpec"),
        ("tag", "trainer.tasks.mlm:SPEC", "another task has that name"),
    ],
)
def test_a_broken_package_does_not_stop_other_tasks(monkeypatch, capsys, name, target, cause):
    entry = metadata.EntryPoint(name, target, registry.GROUP)
    monkeypatch.setattr(metadata, "entry_points", lambda group: [entry])
    found = registry.installed.__wrapped__()
    assert found == {name: registry.find(name) for name in registry.BUILT_IN}
    assert cause in capsys.readouterr().err


def test_an_option_may_not_take_another_flags_name(monkeypatch):
    @dataclasses.dataclass(frozen=True)
    class Options:
        loss: int = setting(0, "")

    spec = dataclasses.replace(registry.find("mlm"), options=Options, package="theirs")
    tasks = registry.installed() | {"new": spec}
    monkeypatch.setattr(registry, "installed", lambda: tasks)
    with pytest.raises(UsageError, match=r"different things by --loss\. Uninstall theirs"):
        registry.options_for("train")
    with pytest.raises(UsageError, match="--loss is declared twice"):
        settings.declared(dataclasses.make_dataclass("Both", [("a", Options), ("b", Options)]))
