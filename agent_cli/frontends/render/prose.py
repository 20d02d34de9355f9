"""Rich's Markdown, changed wherever it would hide some of the text."""

from typing import ClassVar

from markdown_it import MarkdownIt
from rich import markdown
from rich.console import Console, ConsoleOptions, RenderResult
from rich.table import Table
from rich.text import Text

from agent_cli.frontends.render.painter import hanging

# As HTML, `<String>` would vanish, and so would a reference's definition and an image's URL.
PARSER = MarkdownIt(options_update={"html": False})
PARSER.enable(["strikethrough", "table"]).disable(["reference", "image"])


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
