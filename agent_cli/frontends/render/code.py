"""Highlights a code block a few lines at a time."""

from pygments.lexers import TextLexer, get_lexer_by_name
from pygments.util import ClassNotFound
from rich.syntax import Syntax
from rich.text import Text

_THEME = Syntax.get_theme("ansi_dark")
_MOST_CONTEXT = 8000


class Highlighter:
    """New lines are lexed after some earlier ones, which may have opened a string or comment."""

    def __init__(self, language: str) -> None:
        try:
            self._lexer = get_lexer_by_name(language, stripnl=False)
        except ClassNotFound:
            self._lexer = TextLexer(stripnl=False)
        self._context = ""

    def highlight(self, lines: str) -> Text:
        """`lines` ends with a line end."""
        source, known = self._context + lines, len(self._context)
        text, restart = Text(lines[:-1], tab_size=4), 0
        if len(lines) > 2 * _MOST_CONTEXT:  # Minified code, on which a lexer can take minutes.
            return text
        for start, kind, value in self._lexer.get_tokens_unprocessed(source):
            if (end := start + len(value)) > known:
                text.stylize(_THEME.get_style_for_token(kind), max(start - known, 0), end - known)
            quoted = str(kind).startswith(("Token.Literal.String", "Token.Comment"))
            outermost = value[:1].isalpha() and source[start - 1 : start] == "\n"
            if outermost and not quoted and len(source) - start > 500:
                restart = start
        self._context = source[restart:] if len(source) - restart < _MOST_CONTEXT else ""
        return text
