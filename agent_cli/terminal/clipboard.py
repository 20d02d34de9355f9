"""Reaches the clipboard through the programs of the user's desktop."""

import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace

from agent_cli.files.images import image_type
from agent_cli.process.child import Program, StartError, run_detached
from agent_cli.process.run import run_blocking
from agent_cli.terminal.editor import ProgramFinder

_TIMEOUT_SECONDS = 5
# By what shows that the desktop is there: the system's name, or a variable.
_COPY = {
    "darwin": [["pbcopy"]],
    "WAYLAND_DISPLAY": [["wl-copy"]],
    "DISPLAY": [["xclip", "-selection", "clipboard"], ["xsel", "--clipboard", "--input"]],
}
_PASTE_PICTURE = {
    "darwin": [["osascript", "-e", "the clipboard as «class PNGf»"]],
    "WAYLAND_DISPLAY": [["wl-paste", "--type", "image/png"]],
    "DISPLAY": [["xclip", "-selection", "clipboard", "-target", "image/png", "-out"]],
}
_APPLESCRIPT_DATA = re.compile(rb".{1,2}data PNGf((?:[0-9A-F]{2})++)")


def copy(text: str, finder: ProgramFinder) -> bool:
    """Return whether a program took the text."""
    data = text.encode(errors="replace")
    for program in _programs(_COPY, finder):
        with suppress(StartError):  # Some stay in the background, to hold the text.
            if run_detached(program, stdin=data, timeout=_TIMEOUT_SECONDS) == 0:
                return True
    return False


def picture(finder: ProgramFinder) -> bytes | None:
    """The picture in the clipboard, if there is one."""
    for program in _programs(_PASTE_PICTURE, finder):
        with suppress(StartError):
            finished = run_blocking(program, timeout=_TIMEOUT_SECONDS)
            data = finished.stdout
            if in_hex := _APPLESCRIPT_DATA.match(data):
                data = bytes.fromhex(in_hex[1].decode())
            if finished.exit_code == 0 and not finished.dropped_bytes and image_type(data):
                return data
    return None


def _programs(commands: Mapping[str, list[list[str]]], finder: ProgramFinder) -> Iterator[Program]:
    for desktop, alternatives in commands.items():
        if desktop != sys.platform and not finder.environment.variables.get(desktop):
            continue
        for program in filter(None, (finder.program(*argv) for argv in alternatives)):
            # pbcopy and osascript take their encoding from the locale.
            locale = {"LC_ALL": "en_US.UTF-8"} if desktop == "darwin" else {}
            yield replace(program, variables={**program.variables, **locale})
