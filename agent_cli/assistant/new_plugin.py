"""Writes the first version of a user's plugin."""

import keyword
import re
from pathlib import Path

from agent_cli.config import paths
from agent_cli.errors import UsageError

_TEMPLATE = '''\
from agent_cli import ToolError, tool


@tool  # Use @tool(confirm=True) if it changes anything.
def {name}(text: str) -> dict:
    """Count the words in a text. The model reads this to decide when to call the tool.

    Args:
        text: The text to count.
    """
    if not text.strip():
        raise ToolError("The text is empty.")
    return {{"words": len(text.split())}}
'''


def create_plugin(name: str) -> Path:
    if not re.fullmatch(r"[A-Za-z]\w{0,63}", name, re.ASCII) or keyword.iskeyword(name):
        raise UsageError(f"'{name}' cannot name a function. Write it like get_weather.")
    path = paths.tools_dir() / f"{name}.py"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("x", encoding="utf-8") as file:
            file.write(_TEMPLATE.format(name=name))
    except FileExistsError:
        raise UsageError(f"{path} exists already. Edit it, or choose another name.") from None
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}. Check the directory.") from None
    return path
