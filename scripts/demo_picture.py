"""Write docs/run.svg from a real run of the demo in a terminal: `make picture`.

The picture is the screen at the end of the run, with the checkout's own path cut from each line.
"""

from __future__ import annotations

import contextlib
import html
import os
import re
import subprocess
import tempfile
import termios
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[1]
COMMAND = "horovodrun -np 4 python -m trainer"
COLUMNS = 104
_CELL_WIDTH, _CELL_HEIGHT, _MARGIN = 7.8, 17, 16
_PLAIN, _COLOURS = "#d4d7dd", {"$ ": "#7ee787", "warning:": "#e3b341", "step ": "#79c0ff"}


def record() -> str:
    reader, terminal = os.openpty()
    termios.tcsetwinsize(terminal, (60, COLUMNS))
    with tempfile.TemporaryDirectory() as folder, open(reader, "rb", buffering=0) as shown:
        job = subprocess.Popen(
            COMMAND.split(),
            cwd=folder,
            env=os.environ | {"PYTHONPATH": str(CHECKOUT)},
            stdin=subprocess.DEVNULL,
            stdout=terminal,
            stderr=terminal,
        )
        os.close(terminal)
        output = b""
        with contextlib.suppress(OSError):  # That is how a terminal says that all have left it.
            while chunk := shown.read(4096):
                output += chunk
        if job.wait():
            raise SystemExit(f"The demo failed:\n{output.decode()}")
    return output.decode().replace(f"{CHECKOUT}/", "")


def screen(output: str) -> list[str]:
    """As a terminal shows it: a carriage return writes over the line, and a long line wraps."""
    rows = []
    for line in output.rstrip().split("\n"):
        shown = ""
        for piece in line.split("\r"):
            shown = piece + shown[len(piece) :]
        rows += re.findall(f".{{1,{COLUMNS}}}", shown.rstrip()) or [""]
    return rows


def draw(rows: list[str]) -> str:
    width = round(COLUMNS * _CELL_WIDTH + 2 * _MARGIN)
    height = len(rows) * _CELL_HEIGHT + 2 * _MARGIN
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        f'viewBox="0 0 {width} {height}" font-size="13" '
        'font-family="Menlo, Consolas, DejaVu Sans Mono, monospace">',
        f"<title>A terminal after {COMMAND}</title>",
        '<rect width="100%" height="100%" rx="8" fill="#161b22"/>',
    ]
    for number, row in enumerate(rows):
        colour = next((its for start, its in _COLOURS.items() if row.startswith(start)), _PLAIN)
        text = html.escape(row, quote=False).replace(" ", "\N{NO-BREAK SPACE}")
        place = f'x="{_MARGIN}" y="{_MARGIN + 13 + number * _CELL_HEIGHT}"'
        length = f"{len(row) * _CELL_WIDTH:.1f}"  # Keeps the columns straight in any font.
        lines.append(f'<text {place} textLength="{length}" fill="{colour}">{text}</text>')
    return "\n".join([*lines, "</svg>\n"])


if __name__ == "__main__":
    picture = draw([f"$ {COMMAND}", *screen(record())])
    (CHECKOUT / "docs" / "run.svg").write_text(picture, encoding="utf-8")
