"""The bundled tools, which are plugins that come with the program."""

from collections.abc import Iterable
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from agent_cli.errors import UsageError, Warn
from agent_cli.util.extras import require_extra
from agent_cli.util.text import suggest

if TYPE_CHECKING:
    from agent_cli.tooling.tool import AnyTool

BUNDLED = "toolbox"
"""The `source` of a bundled tool."""
RUN_CODE = "run_code"
TOOLBOX_SETS = {
    "work": ("list_files", "read_file", "search_files", "edit_file", "write_file", "run_shell")
}

_EXTRAS = {
    RUN_CODE: ("code", "pydantic_monty"),
    "draw_chart": ("data", "vl_convert"),
    "save_table": ("data", "xlsxwriter"),
}
"""The extra that a tool needs, and a module of it."""
_PACKAGE = Path(__file__).parent.parent
# The wheel holds a copy of the checkout's tools/.
TOOLBOX = _PACKAGE / "toolbox" if (_PACKAGE / "toolbox").is_dir() else _PACKAGE.parent / "tools"


def toolbox_names() -> list[str]:
    return sorted(file.stem for file in TOOLBOX.glob("[a-z]*.py"))


def is_installed(name: str) -> bool:
    """Whether a bundled tool has its extra, if it needs one. This does not import that."""
    return name not in _EXTRAS or find_spec(_EXTRAS[name][1]) is not None


def expand_sets(words: Iterable[str]) -> list[str]:
    """The names, with a set such as `work` replaced by its tools."""
    return [name for word in words for name in TOOLBOX_SETS.get(word, [word])]


def load_toolbox(words: Iterable[str], warn: Warn) -> "list[AnyTool]":
    wanted = expand_sets(words)
    if not wanted:
        return []
    from agent_cli.tooling.plugins import load_files
    from agent_cli.tooling.plugins.imports import SHARED

    known = toolbox_names()
    for name in wanted:
        if name not in known:
            hint = suggest(name, [*known, *TOOLBOX_SETS])
            raise UsageError(f"The toolbox has no tool named '{name}'. {hint}")
        if name in _EXTRAS:
            require_extra(*_EXTRAS[name], name)
    files = [TOOLBOX / f"{name}.py" for name in known if name in wanted]
    return [replace(tool, source=BUNDLED) for tool, _ in load_files(files, SHARED, warn)]
