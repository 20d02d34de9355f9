"""The key bindings and the history of the message box."""

import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

from prompt_toolkit.application import get_app, run_in_terminal
from prompt_toolkit.buffer import Buffer
from prompt_toolkit.document import Document
from prompt_toolkit.filters import (
    Condition,
    Filter,
    emacs_mode,
    has_completions,
    has_focus,
    is_searching,
    vi_insert_mode,
    vi_navigation_mode,
)
from prompt_toolkit.history import History
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.layout.processors import Processor, Transformation, TransformationInput

from agent_cli.errors import AgentError
from agent_cli.frontends.chat import typed
from agent_cli.frontends.chat.inbox import NEXT_MODE, Inbox
from agent_cli.storage import history
from agent_cli.system.environment import Environment
from agent_cli.system.threads import in_thread
from agent_cli.util.text import fix_surrogates

if TYPE_CHECKING:
    from agent_cli.frontends.chat.state import Chat

_DOUBLE_ESCAPE_SECONDS = 0.8


class TypedHistory(History):
    """The lines for Up and Ctrl-R. A line is stored once it is known which conversation has it."""

    def __init__(self) -> None:
        super().__init__()
        self.is_saved = True
        self._unsaved: list[str] = []

    def load_history_strings(self) -> Iterable[str]:
        with suppress(OSError):
            for text, conversation in reversed(history.load()):
                # An entry that names no conversation does not say what was pasted, either.
                yield typed.as_pasted(text) if conversation is None else text

    def store_string(self, string: str) -> None:
        self._unsaved.append(string)

    def save(self, conversation: str) -> None:
        """Store the new lines as this conversation's. A disk error is no reason to stop."""
        if self.is_saved and self._unsaved:
            with suppress(OSError):
                history.add(self._unsaved, conversation)
        self._unsaved = []


class ShowPasted(Processor):
    """Draws the stand-ins of pasted text as the characters that they stand for."""

    def apply_transformation(self, transformation_input: TransformationInput) -> Transformation:
        fragments = transformation_input.fragments
        return Transformation([(each[0], typed.plain(each[1])) for each in fragments])


@Condition
def _input_is_empty() -> bool:
    return not get_app().current_buffer.text


@Condition
def _no_key_follows() -> bool:
    """Tells Esc from Alt with a key, which a terminal sends as Esc and that key at once."""
    return not get_app().key_processor.input_queue


@dataclass
class MessageKeys:
    """What the keys do in the message box."""

    draft: Buffer
    inbox: Inbox
    environment: Environment
    warn: Callable[[str], None]
    chat: "Chat | None" = None
    """None while the chat is starting."""
    _escaped_at: float = float("-inf")

    def bindings(self, answers_with_a_message: Filter) -> KeyBindings:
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
        keys.add("s-tab", filter=writing & ~has_completions)(lambda _: self.inbox.put(NEXT_MODE))
        keys.add("<bracketed-paste>", filter=writing | answers_with_a_message)(self._paste)
        keys.add("c-v", filter=writing & ~vi_navigation_mode)(self._paste_picture)

        # With vi keys, Esc must still leave insert mode, unless a turn runs and nothing is typed.
        alone = _no_key_follows & ~is_searching
        is_free = alone & (~vi_insert_mode | _input_is_empty)
        is_busy = Condition(lambda: self.inbox.is_busy)
        # Of two bindings that apply, the later one wins.
        keys.add("escape", filter=alone & ~vi_insert_mode, eager=True)(self._escape_when_idle)
        keys.add("escape", filter=is_free & is_busy, eager=True)(self._stop_or_clear)
        keys.add("escape", filter=is_free & has_completions, eager=True)(self._close_menu)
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

    def _escape_when_idle(self, event: KeyPressEvent) -> None:
        """Taking the key keeps it from joining the next one as Alt. Twice, it goes back."""
        is_second = time.monotonic() - self._escaped_at < _DOUBLE_ESCAPE_SECONDS
        self._escaped_at = float("-inf") if is_second else time.monotonic()
        if is_second and not self.draft.text:
            self.inbox.put("/edit")

    def _stop_or_clear(self, event: KeyPressEvent) -> None:
        if self.inbox.interrupt() or self.inbox.lines:
            # Waiting lines return to the draft, so that they do not start another turn at once.
            lines = filter(None, (*self.inbox.take_back(), self.draft.text))
            self.draft.document = Document("\n".join(lines))
            return
        was_editing = self.chat and self.chat.stop_editing()
        if not (was_editing or self.draft.text):
            self.warn("Ctrl-D or /exit leaves the chat.")
        self.draft.reset(append_to_history=True)

    def _paste(self, event: KeyPressEvent) -> None:
        buffer = event.current_buffer
        before = buffer.document.text_before_cursor
        buffer.insert_text(typed.text_for_paste(event.data, before, self.environment))

    async def _paste_picture(self, event: KeyPressEvent) -> None:
        try:
            path = await in_thread(self._open_chat().programs.save_clipboard_picture)
        except AgentError as error:
            self.warn(str(error))
        else:
            before = self.draft.document.text_before_cursor
            self.draft.insert_text(typed.mention_after(before, str(path)))

    async def _open_editor(self, event: KeyPressEvent) -> None:
        before = self.draft.text
        try:
            edit = self._open_chat().programs.edit_text
            text = await run_in_terminal(lambda: edit(typed.plain(before)), in_executor=True)
        except AgentError as error:
            self.warn(f"{error} The draft is unchanged.")
        else:
            # Anything may have been pasted in the editor.
            self.draft.document = Document(typed.as_pasted(text, but=typed.in_effect(before)))

    def _open_chat(self) -> "Chat":
        if self.chat is None:  # Which programs may run depends on the settings.
            raise AgentError("The chat is still starting. Try again in a moment.")
        return self.chat
