"""The key bindings and the history of the message box."""

import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from prompt_toolkit.application import get_app, run_in_terminal
from prompt_toolkit.buffer import Buffer
from prompt_toolkit.document import Document
from prompt_toolkit.filters import (
    Condition,
    emacs_mode,
    has_completions,
    has_focus,
    is_searching,
    vi_insert_mode,
    vi_navigation_mode,
)
from prompt_toolkit.history import FileHistory
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent

from agent_cli.errors import AgentError
from agent_cli.frontends.chat.inbox import Inbox
from agent_cli.util.quick_dataclass import quick_dataclass
from agent_cli.util.secrets import redact
from agent_cli.util.text import fix_surrogates


class PrivateHistory(FileHistory):
    """A history file that only its owner can read. It stores no keys, and ignores disk errors."""

    def __init__(self, path: Path, *, save: bool) -> None:
        super().__init__(path)
        self._path = path
        self._save = save

    def load_history_strings(self) -> Iterable[str]:
        with suppress(OSError):
            return super().load_history_strings()
        return []

    def store_string(self, string: str) -> None:
        if self._save:
            with suppress(OSError):
                self._path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
                os.close(os.open(self._path, os.O_CREAT | os.O_WRONLY, 0o600))
                super().store_string(redact(string))


@Condition
def _input_is_empty() -> bool:
    return not get_app().current_buffer.text


@Condition
def _no_key_follows() -> bool:
    """Tells Esc from Alt with a key, which a terminal sends as Esc and that key at once."""
    return not get_app().key_processor.input_queue


@quick_dataclass
class MessageKeys:
    """What the keys do in the message box."""

    draft: Buffer
    inbox: Inbox
    edit_text: Callable[[str], str]
    warn: Callable[[str], None]

    def bindings(self) -> KeyBindings:
        keys = KeyBindings()
        writing = has_focus(self.draft)
        keys.add("enter", filter=writing)(self._send)
        keys.add("escape", "enter", filter=writing & emacs_mode)(self._new_line)
        keys.add("c-j", filter=writing)(self._new_line)
        keys.add("c-c", filter=~is_searching)(self._stop_or_clear)
        keys.add("<sigint>")(self._stop_or_clear)
        keys.add("c-d", filter=_input_is_empty & ~is_searching)(lambda _: self.inbox.close())
        keys.add("c-z")(lambda event: event.app.suspend_to_background())
        keys.add("c-x", "c-e", filter=writing)(self._open_editor)
        keys.add("c-g", filter=writing)(self._open_editor)
        keys.add("v", filter=writing & vi_navigation_mode)(self._open_editor)

        # With vi keys, Esc after some typing must still leave insert mode.
        escape_is_free = _no_key_follows & ~is_searching & (~vi_insert_mode | _input_is_empty)
        is_busy = Condition(lambda: self.inbox.is_busy)
        keys.add("escape", filter=escape_is_free & is_busy, eager=True)(self._stop_or_clear)
        # Of two bindings that apply, the later one wins.
        keys.add("escape", filter=escape_is_free & has_completions, eager=True)(self._close_menu)
        return keys

    def _send(self, event: KeyPressEvent) -> None:
        draft = self.draft
        if draft.document.text_before_cursor.endswith("\\"):
            draft.delete_before_cursor()
            draft.newline(copy_margin=False)
        elif draft.text.strip():
            draft.text = fix_surrogates(draft.text)
            self.inbox.put(draft.text.rstrip())
            draft.reset(append_to_history=True)

    def _new_line(self, event: KeyPressEvent) -> None:
        self.draft.newline(copy_margin=False)

    def _close_menu(self, event: KeyPressEvent) -> None:
        self.draft.cancel_completion()

    def _stop_or_clear(self, event: KeyPressEvent) -> None:
        if self.inbox.interrupt() or self.inbox.lines:
            # Waiting lines return to the draft, so that they do not start another turn at once.
            lines = [line for line in (*self.inbox.lines, self.draft.text) if line]
            self.draft.document = Document("\n".join(lines))
            self.inbox.lines.clear()
        elif self.draft.text:
            self.draft.reset(append_to_history=True)
        else:
            self.warn("Ctrl-D or /exit leaves the chat.")

    async def _open_editor(self, event: KeyPressEvent) -> None:
        try:
            text = await run_in_terminal(lambda: self.edit_text(self.draft.text), in_executor=True)
        except AgentError as error:
            self.warn(str(error))
        else:
            self.draft.document = Document(text)
