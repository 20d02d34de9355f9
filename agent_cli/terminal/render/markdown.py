"""Styles Markdown. A character is treated as markup only where it clearly is markup.

CommonMark does not suit an answer about code: it reads `2*3*4` and `__init__` as emphasis, and
drops backslashes, surplus cells and deep lists. Nor can its parsers say what is final in a stream.
"""

import re
from itertools import zip_longest

from pygments.lexers import TextLexer, get_lexer_by_name
from pygments.util import ClassNotFound
from rich import box
from rich.syntax import Syntax
from rich.table import Table
from rich.text import Text

from agent_cli.terminal.render.painter import linked

RULE = re.compile(r" *([-*_])(?: *\1){2,} *")
# On lines of its own. A blank line, or text after the closing mark, shows that it is none.
FORMULA_BLOCK = re.compile(
    r" *(?:\$\$|\\\[(?![\w ,]+\\\]))((?:(?!\n *\n|\$\$|\\\]).)*+)(?:\$\$|\\\]) *\n", re.DOTALL
)
FENCE = re.compile(r"(`{3,}(?!.*`)|~{3,}(?!.*~))(.*)")

_MARKER = r">(?= |$)|[-*+](?= +\S)|\d{1,9}[.)](?= )"
_LINE_START = re.compile(rf"((?: *(?:{_MARKER}))* *)(#{{1,6}} +(?=\S))?")
_MARKER_SIGNS = str.maketrans("-*>", "••▌")

# Chinese has no spaces around bold text, so only ASCII letters count as part of a word there.
_OPEN_CODE = r"(?<![`\\])`++"
_OPEN_STRONG = r"(?<![A-Za-z0-9_*~\\)\]])(?:\*{2,3}|~~)(?![\s*~/,;)])"
_OPEN_ITALIC = r"(?<![^\s(])\*(?=[^\W\d_]|[\"`])"
_OPEN_LINK = r"(?<![\w\]!\\])\[(?![^\[\]]*(?:\[|\][^(]))"
# As in Pandoc, no space is inside a formula's dollars, and no digit follows. Nor is a price or a
# shell variable taken for one.
_OPEN_DOLLARS = r"(?<![A-Za-z0-9\\$])\$\$?+(?!\s|\d[\d.,]*\S?[ ][a-z]{2}|[A-Z_]{3})"
_OPEN_BRACKET = r"(?<![A-Za-z0-9\\/^])\\(?:\(|\[(?=[^\]\n]*?(?:[_^=]|\\[a-z])))"
_SPAN = re.compile(
    rf"""
      (?P<ticks>{_OPEN_CODE}) (?P<code>.+?) (?<!`)(?P=ticks)(?!`)
    | (?P<mark>{_OPEN_STRONG}) (?P<strong>(?:`[^`]*`|(?!\s(?P=mark))[^`])+?)
        (?<![\s/\\(\[{{]) (?P=mark) (?![A-Za-z0-9*~])
    | {_OPEN_ITALIC} (?P<italic>(?:`[^`\n]*`|\*\*|[^`*\n])+?)
        (?<=[\w.!?)"`*]) \* (?![\w*/(]|\.\w)
    | {_OPEN_LINK} (?P<label>[^\[\]\n]+) \]\( (?P<url>https?://(?:[^\s()]|\([^\s()]*\))+) \)
    | (?P<dollars>{_OPEN_DOLLARS}) (?P<formula>(?:\\.|[^$`\\\n])+?)
        (?<![\s/:]) (?P=dollars) (?![A-Za-z0-9$({{])
    | {_OPEN_BRACKET} (?P<bracketed>[^`\n]+?) \\[)\]]
    """,
    re.VERBOSE,
)
_SPACE_OR_OPENING = re.compile(
    rf" +|\n|{_OPEN_CODE}|{_OPEN_STRONG}|{_OPEN_ITALIC}|{_OPEN_LINK}"
    rf"|{_OPEN_DOLLARS}|{_OPEN_BRACKET}"
)
_PARAGRAPH_END = re.compile(r"\n *+(?![^\W\d_]).", re.DOTALL)  # No letter starts the next line.
_HEADING_STYLES = {0: "", 1: "bold underline", 2: "bold magenta"}
_STRONG_STYLES = {"**": "bold", "***": "bold italic", "~~": "strike"}

_CELL = re.compile(r"((?:\\\||`[^`]*`|[^|])*+)\|")
_ALIGNMENT = re.compile(":?-+:?")
_MIN_COLUMN_WIDTH = 6

_THEME = Syntax.get_theme("ansi_dark")
_MAX_LEXER_CONTEXT = 8000
_MIN_LEXER_CONTEXT = 500


def line_start(line: str) -> tuple[int, Text, str]:
    """The length of a line's indent and markers, how they look, and the style of what follows."""
    found = _LINE_START.match(line)
    assert found
    level = (found[2] or "").count("#")
    style = _HEADING_STYLES.get(level, "bold")
    return found.end(), Text(found[1].translate(_MARKER_SIGNS), "cyan"), style


def stable_length(source: str) -> int:
    """The length of the line's start that later text cannot restyle. It ends before a space."""
    ending = _PARAGRAPH_END.search(source)
    last = ending.start() if ending else max(source.rfind(" "), source.rfind("\n"))
    source = source[: last + 1]
    length = 0
    position = 0
    while found := _SPACE_OR_OPENING.search(source, position):
        position = found.end()
        if found[0] == "\n":
            return found.start()
        if found[0].isspace():
            length = found.start()
        elif span := _SPAN.match(source, found.start()):
            position = span.end()
        elif not ending:
            break
    return length


def inline(source: str) -> Text:
    """The text with its code spans, emphasis, formulas and links styled."""
    return linked(_styled(source))


def formula(latex: str) -> str | None:
    """The formula in Unicode, or None if it must be shown as it was written."""
    from agent_cli.terminal.render.maths import to_unicode  # Few answers need its library.

    return to_unicode(latex)


def _styled(source: str) -> Text:
    text = Text()
    position = 0
    for span in _SPAN.finditer(source):
        text.append(source[position : span.start()])
        position = span.end()
        if span["code"]:
            text.append(span["code"], "cyan")
        elif span["url"]:
            text.append(Text.assemble(_styled(span["label"]), f" ({span['url']})"))
        elif latex := span["formula"] or span["bracketed"]:
            text.append(formula(latex) or span[0])
        else:
            inner = _styled(span["strong"] or span["italic"])
            inner.stylize(_STRONG_STYLES.get(span["mark"], "italic"))
            text.append(inner)
    return text.append(source[position:])


def is_table_rule(line: str) -> bool:
    """Whether this is the line of dashes under a table's header."""
    return "|" in line and all(map(_ALIGNMENT.fullmatch, _cells(line)))


def table(lines: list[str], width: int) -> Table | Text:
    """Lay out a table's lines. If its columns do not fit, they are shown as they were written."""
    header, rule, *rows = map(_cells, lines)
    count = max(map(len, [header, rule, *rows]))
    if count * _MIN_COLUMN_WIDTH > width:
        return Text("\n".join(lines))
    grid = Table(
        box=box.SIMPLE,
        show_edge=False,
        pad_edge=False,
        collapse_padding=True,
        header_style="cyan",
        border_style="cyan",
    )
    for title, align in zip_longest(header + [""] * (count - len(header)), rule, fillvalue=""):
        grid.add_column(inline(title), overflow="fold")
        if align.endswith(":"):
            grid.columns[-1].justify = "center" if align.startswith(":") else "right"
    for row in rows:
        grid.add_row(*map(inline, row))
    return grid


def _cells(line: str) -> list[str]:
    line = line.strip().removeprefix("|")
    if not line.endswith("|") or line.endswith("\\|"):
        line += " |"
    return [cell.strip().replace("\\|", "|") for cell in _CELL.findall(line)]


class Highlighter:
    """Highlights code that arrives in pieces.

    New lines are lexed after some earlier ones, which may have opened a string or a comment.
    """

    def __init__(self, language: str) -> None:
        try:
            self._lexer = get_lexer_by_name(language, stripnl=False)
        except ClassNotFound:
            self._lexer = TextLexer(stripnl=False)
        self._context = ""

    def highlight(self, lines: str) -> Text:
        """Highlight the next lines, which must end with a newline. The result does not."""
        text = Text(lines[:-1])
        if len(lines) > 2 * _MAX_LEXER_CONTEXT:  # Minified code, on which a lexer can take minutes.
            return text
        source = self._context + lines
        offset = len(self._context)
        restart = 0  # A place in the source from which the lexer can start afresh.
        for start, kind, value in self._lexer.get_tokens_unprocessed(source):
            end = start + len(value)
            if end > offset:
                text.stylize(_THEME.get_style_for_token(kind), max(start - offset, 0), end - offset)
            is_quoted = str(kind).startswith(("Token.Literal.String", "Token.Comment"))
            is_top_level = value[:1].isalpha() and source[start - 1 : start] == "\n"
            if is_top_level and not is_quoted and len(source) - start > _MIN_LEXER_CONTEXT:
                restart = start
        self._context = source[restart:] if len(source) - restart < _MAX_LEXER_CONTEXT else ""
        return text
