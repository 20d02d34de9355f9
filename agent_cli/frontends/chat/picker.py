"""A list under the prompt, which typing narrows and the arrow keys move through."""

from collections.abc import Iterator
from contextlib import contextmanager

from prompt_toolkit.application import get_app
from prompt_toolkit.buffer import Buffer
from prompt_toolkit.filters import Condition
from prompt_toolkit.formatted_text import StyleAndTextTuples
from prompt_toolkit.key_binding import KeyBindings
from prompt_toolkit.layout import ConditionalContainer, FormattedTextControl, Window

from agent_cli.frontends.chat.chat_screen import Choices
from agent_cli.util.secrets import redact
from agent_cli.util.text import printable

_MAX_ROWS = 12
_OTHER_ROWS = 8
_MOVES = {"up": -1, "c-p": -1, "down": 1, "c-n": 1, "pageup": -_MAX_ROWS, "pagedown": _MAX_ROWS}


class Picker:
    """Shows the choices that match the text of a buffer."""

    def __init__(self, typed: Buffer) -> None:
        self._typed = typed
        self._choices: Choices | None = None
        self._selected = 0
        self._is_open = Condition(lambda: self._choices is not None)

    @contextmanager
    def showing(self, choices: Choices) -> Iterator[None]:
        self._choices = choices
        self._selected = choices.selected
        try:
            yield
        finally:
            self._choices = None

    def picked(self, typed: str) -> int | None:
        """The index of the selected row, or None if no row matches."""
        matches = self._matches(typed)
        return self._selected if self._selected in matches else next(iter(matches), None)

    def container(self) -> ConditionalContainer:
        window = Window(FormattedTextControl(self._fragments), dont_extend_height=True)
        return ConditionalContainer(window, self._is_open)

    def bindings(self) -> KeyBindings:
        keys = KeyBindings()
        for key in _MOVES:
            keys.add(key, filter=self._is_open)(lambda _, key=key: self._move(_MOVES[key]))
        return keys

    def _matches(self, typed: str) -> list[int]:
        return self._choices.matching(typed) if self._choices else []

    def _move(self, rows: int) -> None:
        picked = self.picked(self._typed.text)
        if picked is not None:
            matches = self._matches(self._typed.text)
            self._selected = matches[min(max(matches.index(picked) + rows, 0), len(matches) - 1)]

    def _fragments(self) -> StyleAndTextTuples:
        picked = self.picked(self._typed.text)
        if picked is None or not self._choices:
            return [("class:status", "  Nothing in the list matches.")]
        choices = self._choices
        matches = self._matches(self._typed.text)
        size = get_app().output.get_size()
        room = max(min(size.rows - _OTHER_ROWS, _MAX_ROWS), 1)
        first = max(min(matches.index(picked) - room // 2, len(matches) - room), 0)
        rows = [("class:status", f"  {choices.line(None)}")] if choices.heading else []
        for index in matches[first : first + room]:
            style, mark = ("class:mark", "❯") if index == picked else ("", " ")
            rows.append((style, f"{mark} {choices.line(index)}"))
        count = f"{matches.index(picked) + 1} of {len(matches)} · " if len(matches) > room else ""
        rows.append(("class:status", f"  {count}↑↓ move · Enter picks · Esc leaves"))
        return [(style, _fit(text, size.columns) + "\n") for style, text in rows]


def _fit(text: str, width: int) -> str:
    text = printable(redact(text))
    return text if len(text) < width else text[: width - 2] + "…"
