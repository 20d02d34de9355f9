"""How Markdown and its code look."""

from typing import ClassVar

from markdown_it import MarkdownIt
from pygments.lexers import TextLexer, get_lexer_by_name
from pygments.util import ClassNotFound
from rich import markdown
from rich.console import Console, ConsoleOptions, RenderResult
from rich.syntax import Syntax
from rich.table import Table
from rich.text import Text

from agent_cli.frontends.render.painter import hanging

# As HTML, `<String>` would vanish, and so would a reference's definition and an image's URL.
PARSER = MarkdownIt(options_update={"html": False})
PARSER.enable(["strikethrough", "table"]).disable(["reference", "image"])
_THEME = Syntax.get_theme("ansi_dark")
_MOST_CONTEXT = 8000


class _Heading(markdown.Heading):
    LEVEL_ALIGN: ClassVar = {}


class _Code(markdown.CodeBlock):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        yield Text("\n".join(f"    {line}" for line in self.text.plain.rstrip().split("\n")))


class _Table(markdown.TableElement):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        for table in super().__rich_console__(console, options):
            assert isinstance(table, Table)
            table.show_edge = False
            for column in table.columns:
                column.overflow = "fold"
            yield table


class _Item(markdown.ListItem):
    def render_number(
        self, console: Console, options: ConsoleOptions, number: int, last_number: int
    ) -> RenderResult:
        yield hanging(Text(f"{number}. ", "markdown.item.number"), self.elements)


class Prose(markdown.Markdown):
    elements: ClassVar = markdown.Markdown.elements | {
        "heading_open": _Heading,
        "code_block": _Code,
        "fence": _Code,
        "list_item_open": _Item,
        "table_open": _Table,
    }

    def __init__(self, source: str) -> None:
        super().__init__("", hyperlinks=False)
        self.parsed = PARSER.parse(source)
        # In a chat, a line end is meant as one.
        for token in self.parsed:
            for child in token.children or []:
                if child.type == "softbreak":
                    child.type = "hardbreak"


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
