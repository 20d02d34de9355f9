"""The working directory and the environment variables, as a value that is passed around."""

import os
from collections.abc import Mapping
from dataclasses import field
from pathlib import Path
from typing import Self

from agent_cli.util.quick_dataclass import quick_dataclass


@quick_dataclass
class Environment:
    """Where one assistant works. Several in one process each have their own."""

    cwd: Path
    """An absolute path with no links in it."""
    variables: Mapping[str, str] = field(repr=False, compare=False)

    @classmethod
    def of_process(cls) -> Self:
        """The process's own. Only the command line and the public API may ask for it."""
        return cls(Path.cwd(), os.environ)

    @property
    def home(self) -> Path:
        return Path(self.variables.get("HOME") or Path.home())

    def path(self, name: str | os.PathLike[str], base: Path | None = None) -> Path:
        """The absolute path for a name that starts from `base`, or else the working directory.

        A leading `~` is expanded. `~notes` names a file, and `~ann/notes` is in Ann's home.
        """
        text = os.fspath(name)
        if text == "~" or text.startswith("~/"):
            text = f"{self.home}{text[1:]}"
        elif "/" in text:
            text = os.path.expanduser(text)  # noqa: PTH111 - Path's raises for an unknown user.
        return (base or self.cwd) / text

    def real_path(self, name: str | os.PathLike[str]) -> Path:
        """Like `path`, with all links followed. Tools, rules and undo all read a path this way."""
        return Path(os.path.realpath(self.path(name)))


def system_name() -> str:
    """The name of the operating system, as people call it."""
    return os.uname().sysname.replace("Darwin", "macOS")
