"""Says which files a source runs, so that a sandboxed command cannot replace them."""

import os
from collections.abc import Iterable
from pathlib import Path

from agent_cli.process.programs import writable_directories

__all__ = ["SCRIPT_SUFFIXES", "scripts_in", "writable_directories"]

SCRIPT_SUFFIXES = {
    *(".py", ".pyz", ".js", ".mjs", ".cjs", ".ts", ".mts", ".cts", ".sh", ".bash", ".zsh"),
    *(".rb", ".php", ".pl", ".lua", ".go", ".r", ".awk", ".jq", ".sql", ".jar", ".dll", ".wasm"),
}


def scripts_in(arguments: Iterable[str], directory: Path) -> list[Path]:
    """The existing scripts and executables that the words of these arguments name."""
    words = [word for argument in arguments for word in (argument, *argument.split())]
    paths = dict.fromkeys(directory / word for word in words)
    return [path for path in paths if _is_script(path)]


def _is_script(path: Path) -> bool:
    if not os.path.isfile(path):  # noqa: PTH113 - Path.is_file raises for too long a name.
        return False
    return path.suffix.lower() in SCRIPT_SUFFIXES or os.access(path, os.X_OK)
