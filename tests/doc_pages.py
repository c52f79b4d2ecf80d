"""Reading the docs: their commands, code spans, tables and links."""

import re
import shlex

from tests.support import ROOT

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]
_BLOCK = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.DOTALL | re.MULTILINE)
_PROGRAM = re.compile(r"(trainer|python3? -m trainer|horovodrun|jobs/submit\.py|make)( |$)")
_VARIABLE = re.compile(r"""(\w+)=("[^"]*"|\S*) *""")


def commands(script):
    """The words of each of the project's commands in some lines of shell."""
    variables = {}
    for line in script.replace("\\\n", " ").splitlines():
        line = line.strip().removeprefix("$ ")
        while assignment := _VARIABLE.match(line):
            variables[assignment[1]] = assignment[2].strip('"')
            line = line[assignment.end() :]
        if _PROGRAM.match(line):
            line = re.sub(r"\$(\w+)", lambda name: variables.get(name[1], name[0]), line)
            yield shlex.split(re.split(r" [|>&]+ ", line)[0], comments=True)


def script(page):
    """The page's blocks of shell, as one."""
    blocks = _BLOCK.findall(page.read_text())
    return "".join(text for language, text in blocks if language in ("", "sh", "bash", "console"))


def spans(text):
    """What stands in backticks, outside blocks."""
    return [" ".join(span.split()) for span in re.findall(r"`([^`]+)`", _BLOCK.sub("", text))]


def first_column(page, heading):
    """The first cells of the tables whose first column has this heading."""
    table = rf"^\| {re.escape(heading)} \|.*\n\|---.*\n((?:\|.*\n)+)"
    rows = "".join(re.findall(table, page.read_text(), re.MULTILINE))
    return [row.split("|")[1] for row in rows.splitlines()]


def anchors(page):
    """The anchors that GitHub gives the page's headings."""
    headings = re.findall(r"(?m)^#+ (.+)", _BLOCK.sub("", page.read_text()))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def broken_links(page):
    """The page's links to a file or a heading that does not exist."""

    def exists(link):
        path, _, anchor = link.partition("#")
        target = page.parent / (path or page.name)
        return target.exists() and (not anchor or anchor in anchors(target))

    links = re.findall(r"\]\((?!https?:)([^)\s]+)", page.read_text())
    return [link for link in links if not exists(link)]
