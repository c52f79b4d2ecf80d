"""Write docs/settings.md from the settings' declarations: `python scripts/settings_page.py`."""

from __future__ import annotations

from pathlib import Path

from trainer.settings import REQUIRED, Setting, declared
from trainer.training.settings import TrainSettings

PAGE = Path(__file__).parents[1] / "docs" / "settings.md"
_OPENING = """# Settings of `trainer train`

Each flag is also a key of a job file, without its dashes (`--config FILE`). Other commands list
their flags under `--help`.

This page is written by `scripts/settings_page.py`.
"""


def render() -> str:
    lines, group = [_OPENING.rstrip()], None
    for item in declared(TrainSettings).values():
        if item.group != group:
            group = item.group
            lines += [
                "",
                f"## {group}",
                "",
                "| Flag | Meaning | Default | May change on resume |",
                "|---|---|---|---|",
            ]
        lines.append(_row(item))
    return "\n".join(lines) + "\n"


def _row(item: Setting) -> str:
    choices = f" ({', '.join(f'`{choice}`' for choice in item.choices)})" if item.choices else ""
    unset = item.default is False or item.default in (None, (), REQUIRED)
    cells = (
        f"`{item.flag}`",
        item.help.replace("|", "\\|") + choices,
        "" if unset else f"`{item.default}`",
        "yes" if item.may_change_on_resume else "",
    )
    return f"| {' | '.join(cells)} |"


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
