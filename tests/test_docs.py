"""The docs and the ready job files stay true of the code."""

import ast
import re
import runpy
from itertools import pairwise

import pytest

from tests import doc_pages
from tests.doc_pages import PAGES
from tests.support import ROOT
from trainer import __version__
from trainer.cli import train
from trainer.cli.main import main


def test_the_settings_page_is_current():
    script = runpy.run_path(str(ROOT / "scripts/settings_page.py"))
    assert script["PAGE"].read_text() == script["render"](), "run scripts/settings_page.py"


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    assert not doc_pages.broken_links(page)


def test_a_missing_page_or_heading_is_noticed(tmp_path):
    (tmp_path / "b.md").write_text("## 2. XLA's `--output`\n```sh\n# a comment\n```\n")
    good = ["b.md", "b.md#2-xlas---output", "#top", "https://example.com#gone"]
    broken = ["c.md", "c.md#top", "b.md#top", "b.md#a-comment", "#gone"]
    page = tmp_path / "a.md"
    page.write_text("# Top\n" + " ".join(f"[text]({link})" for link in good + broken))
    assert doc_pages.broken_links(page) == broken


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert not [page.name for page in ROOT.glob("docs/*.md") if f"(docs/{page.name})" not in readme]


def test_the_manual_is_short():
    pages = list(ROOT.glob("docs/*.md"))
    assert len(pages) <= 18
    assert sum(len(page.read_text().split()) for page in pages) <= 32_000


@pytest.mark.parametrize("page", ["README.md", "docs/start.md"])
def test_the_first_commands_read_files_that_ship(page):
    lines = doc_pages.commands(doc_pages.script(ROOT / page))
    pairs = [pair for words in lines for pair in pairwise(words)]
    inputs = [value for flag, value in pairs if flag in ("--train", "--dev", "--test", "--data")]
    assert inputs
    assert not [name for name in inputs if not (ROOT / name).is_file()]


def test_the_pages_that_the_source_names_exist():
    """But for jobs/rules/: a run resumes only with the very text of its rules, comments too."""
    patterns = ("trainer/**/*.py", "benchmarks/**/*.py", "jobs/*.*", "docker/*", "Dockerfile")
    files = [file for each in patterns for file in ROOT.glob(each) if file.suffix != ".pyc"]
    named = {page for file in files for page in re.findall(r"docs/[\w-]+\.md", file.read_text())}
    assert named
    assert not [page for page in named if not (ROOT / page).exists()]


def test_every_quoted_message_is_in_the_source():
    """Python joins a message's lines as it parses; `…` in the docs stands for a value."""
    written = []
    for file in ROOT.glob("trainer/**/*.py"):
        nodes = list(ast.walk(ast.parse(file.read_text())))
        docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
        constants = {node for node in nodes if isinstance(node, ast.Constant)} - docstrings
        written += [str(node.value) for node in constants]
    cells = [cell for page in PAGES for cell in doc_pages.first_column(page, "The message says")]
    quoted = [part.strip() for span in doc_pages.spans("".join(cells)) for part in span.split("…")]
    assert len(quoted) >= len(cells) > 0
    assert not [part for part in quoted if not any(part in text for text in written)]


def test_the_version_is_printed(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["--version"])
    assert capsys.readouterr().out == f"trainer {__version__}\n"


@pytest.mark.parametrize("job", sorted(ROOT.glob("jobs/*.yaml")), ids=lambda job: job.name)
def test_job_files_are_valid(job):
    assert train.resolve(["--config", str(job)]).data.train


def test_the_images_that_the_docs_name_are_this_release():
    tags = {tag for page in PAGES for tag in re.findall(r"/trainer:([\d.]+)-", page.read_text())}
    assert tags == {__version__}
