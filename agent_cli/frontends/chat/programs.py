"""The user's own programs: editor, shell and clipboard. None comes from where tools can write."""

import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from functools import cached_property
from itertools import count
from pathlib import Path

from agent_cli.assistant.assistant import Assistant
from agent_cli.errors import AgentError
from agent_cli.system.paths import find_root
from agent_cli.terminal import clipboard, editor
from agent_cli.terminal.streams import Streams


class UserPrograms(ExitStack):
    """Its methods block, and may raise AgentError. Closing it removes the pasted pictures."""

    def __init__(self, assistant: Callable[[], Assistant], streams: Streams) -> None:
        super().__init__()
        self._assistant = assistant
        self._streams = streams
        self._picture_numbers = count(1)

    @property
    def finder(self) -> editor.ProgramFinder:
        assistant = self._assistant()
        environment = assistant.environment
        added = map(environment.real_path, assistant.settings.permissions.add_dir)
        writable = [find_root(environment.cwd), *added]
        return editor.ProgramFinder(environment, writable, is_sandboxed=assistant.is_sandboxed)

    def shell(self) -> str:
        finder = self.finder
        name = finder.environment.variables.get("SHELL")
        return (name and finder.find(name)) or "/bin/sh"

    def edit_file(self, path: Path) -> None:
        editor.run_editor(path, self.finder, self._streams)

    def edit_text(self, text: str) -> str:
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory, "message.md")
            path.write_text(text, "utf-8", "replace")
            self.edit_file(path)
            return path.read_text("utf-8-sig", "replace").rstrip("\n")

    def copy(self, text: str) -> bool:
        """Return whether a clipboard program took the text."""
        return clipboard.copy(text, self.finder)

    def save_clipboard_picture(self) -> Path:
        """Write the clipboard's picture to a file that lasts as long as the chat."""
        picture = clipboard.picture(self.finder)
        if not picture:
            raise AgentError(
                "No picture was found in the clipboard. On Linux, this needs wl-paste or xclip."
            )
        path = self._pictures / f"pasted-{next(self._picture_numbers)}.png"
        path.write_bytes(picture)
        return path

    @cached_property
    def _pictures(self) -> Path:
        return Path(self.enter_context(tempfile.TemporaryDirectory(prefix="agent-")))
