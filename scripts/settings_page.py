"""Write docs/settings.md from the settings' declarations: `python scripts/settings_page.py`."""

from __future__ import annotations

from itertools import groupby
from pathlib import Path

from trainer.settings import REQUIRED, Setting, declared
from trainer.training.settings import TrainSettings

PAGE = Path(__file__).parents[1] / "docs" / "settings.md"
_OPENING = """# Settings of `trainer train`

Each flag is also a key of a job file, without its dashes (`--config FILE`). Those marked † may
change when a run resumes. Other commands list their flags under `--help`.

This page is written by `scripts/settings_page.py`.
"""


def render() -> str:
    sections = [
        f"## {group}\n\n" + "".join(map(_line, items))
        for group, items in groupby(declared(TrainSettings).values(), lambda item: item.group)
    ]
    return "\n".join([_OPENING, *sections])


def _line(item: Setting) -> str:
    choices = f" ({', '.join(f'`{choice}`' for choice in item.choices)})" if item.choices else ""
    unset = item.default is False or item.default in (None, (), REQUIRED)
    default = "" if unset else f" Default: `{'on' if item.default is True else item.default}`."
    flags = f"`{item.flag}`" + f", `--no-{item.flag[2:]}`" * item.negatable
    return f"- {flags}{'†' * item.may_change_on_resume}: {item.help}{choices}.{default}\n"


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
