"""Draws a real chat as docs/chat.svg. Run as `python -m scripts.screenshot [CHAT FLAGS]`."""

import os
import subprocess
import sys
import tempfile
from html import escape
from itertools import groupby
from pathlib import Path

from tests.support.command import AGENT
from tests.support.terminal import Terminal

COLUMNS, CELL_WIDTH, CELL_HEIGHT, MARGIN = 100, 8.4, 19, 16
COLOURS = {"green": "#7ec77e", "cyan": "#5fc4d4", "brown": "#e0bb6a", "red": "#ee7a7a"}
COLOURS |= {"blue": "#7aa7f0", "brightblue": "#7aa7f0", "magenta": "#c792ea"}
PROJECT = {
    "cart.py": "def total(price, count):\n    return price + count\n",
    "test_cart.py": "import unittest\n\nfrom cart import total\n\n\n"
    "class Cart(unittest.TestCase):\n"
    "    def test_three_at_four_each(self):\n        self.assertEqual(total(4, 3), 12)\n",
    ".gitignore": "__pycache__/\n",
}
FLAGS = ["--no-save", "--toolbox", "work", "--sandbox", "--allow", "edit_file"]
# A starter model has to be led by the hand.
PROMPTS = [
    "Use run_shell to run: python3 -m unittest",
    "Use read_file on cart.py, then use edit_file to fix the bug: total(4, 3) must be 12.",
    "Use edit_file on cart.py to fix it.",
]


def hold_chat(flags: list[str], project: Path) -> list[list]:
    for name, text in PROJECT.items():
        (project / name).write_text(text)
    subprocess.run(["git", "init", "-q"], cwd=project, check=True)
    env = os.environ | {"TERM": "xterm-256color"}
    with Terminal([AGENT, "chat", *FLAGS, *flags], env, project, COLUMNS, 90) as chat:
        chat.wait("/help", seconds=600)
        for turn, prompt in enumerate(PROMPTS, 1):
            chat.send(prompt)
            chat.wait(lambda turn=turn: chat.text.count("tok/s") == turn, seconds=900)
        chat.send("/diff", until="@@")
        lines = chat.text.split("\n")
        return chat.rows[next(n for n, line in enumerate(lines) if "/help" in line) : len(lines)]


def draw(rows: list[list]) -> str:
    width, height = COLUMNS * CELL_WIDTH + 2 * MARGIN, len(rows) * CELL_HEIGHT + 2 * MARGIN
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width:.0f}" height="{height}" '
        'font-family="Menlo, DejaVu Sans Mono, Consolas, monospace" font-size="14" '
        'xml:space="preserve">',
        '<rect width="100%" height="100%" rx="8" fill="#1b1d23"/>',
    ]
    for y, row in enumerate(rows):
        for (colour, bold), run in groupby(enumerate(row), lambda at: (at[1].fg, at[1].bold)):
            cells = list(run)
            text = escape("".join(cell.data for _, cell in cells))
            parts.append(
                f'<text x="{MARGIN + cells[0][0] * CELL_WIDTH:.1f}" '
                f'y="{MARGIN + 14 + y * CELL_HEIGHT}" fill="{COLOURS.get(colour, "#d5d8df")}" '
                f'font-weight="{"bold" if bold else "normal"}">{text}</text>'
            )
    return "\n".join([*parts, "</svg>\n"])


if __name__ == "__main__":
    picture = Path(__file__).parent.parent / "docs" / "chat.svg"
    with tempfile.TemporaryDirectory() as project:
        picture.write_text(draw(hold_chat(sys.argv[1:], Path(project))), encoding="utf-8")
