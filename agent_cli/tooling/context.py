"""What a running tool can know of the run that called it."""

import os
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True, kw_only=True)
class CallContext:
    """The defaults hold for a tool that is called as a plain function."""

    directories: tuple[Path, ...] = ()
    """Where the file tools may work, besides the working directory."""
    saved_results: Path | None = None
    """Where long results are kept whole. It may not exist yet. The file tools may read it."""
    may_read: Callable[[Path], bool] = lambda path: True
    """False for a real path that a rule keeps from `read_file`."""
    confine: Callable[[list[str]], list[str]] = lambda argv: argv
    """From a command line to one that runs it in the sandbox, if this call has to."""
    show_output: Callable[[str], None] = lambda text: None
    """Shows the user some text while the call runs. Safe on any thread."""
    ask_user: Callable[[str], Awaitable[str]] | None = None
    """Puts a question, and gives the line that was typed. None if nobody is there."""


_OUTSIDE_A_RUN = CallContext()
current_call: ContextVar[CallContext] = ContextVar("current_call", default=_OUTSIDE_A_RUN)


def expanded(path: str | Path) -> Path:
    """A call's path as tools, rules and undo all read it. `~notes` names a file, not a user."""
    text = str(path)
    return Path(os.path.expanduser(text) if text == "~" or "/" in text else text)  # noqa: PTH111


def real_path(path: str | Path) -> Path:
    return Path(os.path.realpath(expanded(path)))
