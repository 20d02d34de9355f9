"""Draws a chat as docs/chat.svg. Run as `python -m scripts.screenshot`.

The model's replies and the search's results are scripted. The rest is real.
"""

import os
import subprocess
import tempfile
from html import escape
from itertools import groupby
from pathlib import Path

from pyte.screens import Char

from tests.support.command import AGENT
from tests.support.endpoint import FakeEndpoint
from tests.support.replies import calls, text
from tests.support.terminal import Terminal

COLUMNS = 100
CELL_WIDTH = 8.4
CELL_HEIGHT = 19
MARGIN = 16
DEFAULT_COLOUR = "#d5d8df"
COLOURS = {
    "green": "#7ec77e",
    "cyan": "#5fc4d4",
    "brown": "#e0bb6a",
    "red": "#ee7a7a",
    "blue": "#7aa7f0",
    "brightblue": "#7aa7f0",
    "magenta": "#c792ea",
}
PROJECT = {
    "loan.py": (
        "def payment(loan, rate, months):\n    return loan * rate / (1 - (1 + rate) ** months)\n"
    ),
    "check.py": (
        "from loan import payment\n\n"
        "print(f'1000 at 1% over 12 months: {payment(1000, 0.01, 12):.2f} a month')\n"
    ),
    ".gitignore": "__pycache__/\n",
}
FLAGS = ["--no-save", "--toolbox", "work", "--sandbox", "--allow", "search_web"]
SHIFT_TAB = "\x1b[Z"
PROMPT = "Why is the monthly payment negative?"
EDIT = {"path": "loan.py", "old_text": "** months", "new_text": "** -months"}
PLAN = r"""The exponent has the wrong sign. For a loan $L$ at the rate $r$, the payment is

$$P = \frac{L r}{1 - (1+r)^{-n}}$$

I will negate `months` in `payment`, and run `check.py`."""
FOUND = [{"title": "Annuity", "url": f"https://example.com/{page}"} for page in range(5)]
# A script uses no tokens, so it reports none.
REPLIES = [
    calls(("read_file", {"path": "loan.py"}), usage=None),
    calls(("search_web", {"query": "annuity payment formula"}), usage=None),
    text(PLAN, usage=None),
    calls(("edit_file", EDIT), usage=None),
    calls(("run_shell", {"command": "python3 -B check.py"}), usage=None),
    text("Fixed. The payment is **88.85** a month.", usage=None),
]

Rows = list[list[Char]]


def record_chat(home: Path) -> Rows:
    """Run the chat in a small project, and return the cells of its screen."""
    project = home / "loans"
    project.mkdir()
    for name, content in PROJECT.items():
        (project / name).write_text(content)
    subprocess.run(["git", "init", "-q", "-b", "main"], cwd=project, check=True)
    variables = {
        "PATH": os.environ["PATH"],
        "LANG": "C.UTF-8",
        "TERM": "xterm-256color",
        "HOME": str(home),
        "AGENT_CLI_HOME": str(home / "agent"),
    }
    with FakeEndpoint() as endpoint:
        endpoint.play(*REPLIES)
        endpoint.models = {"results": FOUND}  # It gives this for any GET, so also for a search.
        (home / "agent").mkdir()
        search = f'[web_search]\nkind = "searxng"\nurl = "{endpoint.url}"\n'
        (home / "agent" / "config.toml").write_text(search)
        command = [AGENT, "chat", "--base-url", endpoint.url, "--model", "scripted", *FLAGS]
        with Terminal(command, variables, project, COLUMNS, 90) as chat:
            chat.wait("/help")
            chat.type(SHIFT_TAB * 2)
            chat.wait("plan mode")
            chat.send(PROMPT, until="what to change")
            chat.send("y", until="no token counts")
            chat.wait("edits mode\n")
            return chat.rows[: chat.text.count("\n") + 1]


def draw(rows: Rows) -> str:
    """The cells as an SVG image."""
    width = COLUMNS * CELL_WIDTH + 2 * MARGIN
    height = len(rows) * CELL_HEIGHT + 2 * MARGIN
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width:.0f}" height="{height}" '
        'font-family="Menlo, DejaVu Sans Mono, Consolas, monospace" font-size="14" '
        'xml:space="preserve">',
        '<rect width="100%" height="100%" rx="8" fill="#1b1d23"/>',
    ]
    for y, row in enumerate(rows):
        x = 0
        for (colour, is_bold), run in groupby(row, lambda cell: (cell.fg, cell.bold)):
            cells = [cell.data for cell in run]
            parts.append(
                f'<text x="{MARGIN + x * CELL_WIDTH:.1f}" y="{MARGIN + 14 + y * CELL_HEIGHT}" '
                f'fill="{COLOURS.get(colour, DEFAULT_COLOUR)}" '
                f'font-weight="{"bold" if is_bold else "normal"}">{escape("".join(cells))}</text>'
            )
            x += len(cells)
    return "\n".join([*parts, "</svg>\n"])


if __name__ == "__main__":
    picture = Path(__file__).parent.parent / "docs" / "chat.svg"
    with tempfile.TemporaryDirectory() as home:
        picture.write_text(draw(record_chat(Path(home).resolve())), encoding="utf-8")
