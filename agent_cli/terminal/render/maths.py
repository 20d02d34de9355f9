"""Turns a LaTeX formula into Unicode. A formula that might change its meaning is not converted.

pylatexenc parses it and knows the symbols. Its own conversion would turn (a+b)/2 into a+b/2.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any

from pylatexenc import latex2text, latexwalker, macrospec  # type: ignore[import-untyped]

_RAISED = dict(
    zip(
        "0123456789+-−=()abcdefghijklmnoprstuvwxyzT",
        "⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻⁻⁼⁽⁾ᵃᵇᶜᵈᵉᶠᵍʰⁱʲᵏˡᵐⁿᵒᵖʳˢᵗᵘᵛʷˣʸᶻᵀ",
        strict=True,
    )
)
_LOWERED = dict(
    zip("0123456789+-−=()aehijklmnoprstuvx", "₀₁₂₃₄₅₆₇₈₉₊₋₋₌₍₎ₐₑₕᵢⱼₖₗₘₙₒₚᵣₛₜᵤᵥₓ", strict=True)
)
_ALREADY_RAISED = {"∘": "°", "'": "′", "*": "*", "∗": "*", "†": "†", "⊤": "ᵀ"}
_ROOTS = {"": "√", "2": "√", "3": "∛", "4": "∜"}
_ACCENTS = {"hat": 0x302, "tilde": 0x303, "bar": 0x304, "overline": 0x305, "dot": 0x307}
_ACCENTS |= {"ddot": 0x308, "vec": 0x20D7}
_SYMBOLS = {"ne": "≠", "implies": "⟹", "iff": "⟺", "gets": "←", "neg": "¬", "land": "∧", "lor": "∨"}
_SYMBOLS |= {"degree": "°", "colon": ":", "|": "‖", "lt": "<", "gt": ">", "qquad": " ", " ": " "}
_SYMBOLS |= {"\\": "\n"} | {sign: sign for sign in "%$&#_{}"}

_FRACTIONS = ("frac", "dfrac", "tfrac", "cfrac")
_BINOMIALS = ("binom", "dbinom", "tbinom")
_WORDS = ("text", "textrm", "textbf", "textit", "mbox", "operatorname")
_PLAIN_FONTS = ("mathrm", "mathit", "boxed")
_LETTER_FONTS = ("mathbb", "mathbf", "mathcal", "mathfrak")
_FUNCTION = re.compile(
    r"(arc)?(sin|cos|tan|cot)h?|sec|csc|exp|log|ln|lim(sup|inf)?|max|min|sup|inf|det|dim|gcd|arg"
    r"|deg|ker|Pr|b?mod"
)
_SIZE = re.compile(r"left|right|middle|[bB]igg?[lr]?")
_LAYOUT = ("displaystyle", "textstyle", "limits", "nolimits", "nonumber", "!")
_LINES = re.compile(r"(aligned|align|gathered|gather|equation|split)\*?")
_GRID_BRACKETS = {"matrix": "[]", "bmatrix": "[]", "pmatrix": "[]", "vmatrix": "||", "cases": "{}"}

_RELATIONS = "=<>≤≥≠≈≡∼∝→←⇒⟹⟺⇔↦∈∉⊂⊆"
_OPERATORS = _RELATIONS + "+-−±∓×·"
_SEPARATORS = _OPERATORS + ",;\n&"
_ONE_TERM = re.compile(r"[√∛∜]?(\d+(\.\d+)?|[^\W\d]|∞)[⁰¹²³⁴-ₜᵢⱼ!]*|[d∂Δ][^\W\d]|\([^()]*\)")


class _UnknownError(Exception):
    """The formula has something that this module cannot show with certainty."""


@dataclass
class _Piece:
    """A character of the formula, or what a command or a group has become."""

    text: str
    bracketed: str = ""
    """Its form next to something that would otherwise read as a part of it."""
    is_script_mark: bool = False


def to_unicode(latex: str) -> str | None:
    """The formula as text, with a line for each of its rows. None if it must stay as written."""
    latex = re.sub(r"\\(left|right)\.", "", latex)  # These stand for no bracket.
    walker = latexwalker.LatexWalker(latex, _grammar(), tolerant_parsing=False)
    try:
        nodes, _, length = walker.get_latex_nodes()
        text = _convert(nodes)
    except (_UnknownError, latexwalker.LatexWalkerError, RecursionError):
        return None
    text = re.sub(r"(?<=[(\[]) +| +(?=[)\],⁰¹²³⁴-ₜᵢⱼ]|[_^]\()", "", text)
    rows = [" ".join(row.split()) for row in text.split("\n")]
    return ("\n".join(filter(None, rows)) or None) if length == len(latex) else None


@cache
def _grammar() -> Any:
    """Only the commands that are converted here take arguments."""
    with_one = [*_WORDS, *_PLAIN_FONTS, *_LETTER_FONTS, *_ACCENTS, "pmod"]
    arguments = dict.fromkeys(with_one, "{") | dict.fromkeys(_FRACTIONS + _BINOMIALS, "{{")
    macros = [macrospec.MacroSpec(*each) for each in (arguments | {"sqrt": "[{"}).items()]
    grammar = macrospec.LatexContextDb()
    grammar.add_context_category("maths", macros, specials=[macrospec.SpecialsSpec("&")])
    return grammar


@cache
def _converter() -> Any:
    return latex2text.LatexNodes2Text()


def _convert(nodes: Iterable[Any]) -> str:
    pieces = list(_with_scripts(piece for node in nodes for piece in _pieces(node)))
    visible = [piece for piece in pieces if piece.text.strip(" ")]
    texts = ["\n", *(piece.text.strip(" ") for piece in visible), "\n"]
    for before, piece, after in zip(texts, visible, texts[2:], strict=False):
        is_apart = before[-1] in _SEPARATORS + "([{" and after[0] in _SEPARATORS + ")]}"
        if piece.bracketed and not (is_apart or (after, before[-1]) == (".", "=")):
            if before.isdecimal() and re.fullmatch(r"\d+/\d+", piece.text):
                raise _UnknownError  # It may be a mixed number or a product.
            piece.text = piece.bracketed
    return "".join(piece.text for piece in pieces)


def _with_scripts(pieces: Iterator[_Piece]) -> Iterator[_Piece]:
    """Join each ^ and _ with the piece that follows it."""
    for piece in pieces:
        if not piece.is_script_mark:
            yield piece
            continue
        script = next((each for each in pieces if each.text.strip()), None)
        if script is None or script.is_script_mark:
            raise _UnknownError
        yield _Piece(_script(piece.text, script.text.strip()))


def _script(mark: str, text: str) -> str:
    small = _RAISED if mark == "^" else _LOWERED
    text = re.sub(rf" *([{re.escape(_OPERATORS)}]) *", r"\1", text)
    if mark == "^" and text in _ALREADY_RAISED:
        return _ALREADY_RAISED[text]
    if all(character in small for character in text):
        return "".join(small[character] for character in text)
    return f"{mark}({text})"


def _pieces(node: Any) -> list[_Piece]:
    match node:
        case latexwalker.LatexCharsNode():
            characters = re.sub(r"[\s~]", " ", node.chars)
            return [_Piece(each, is_script_mark=each in "^_") for each in characters]
        case latexwalker.LatexGroupNode():
            text = _convert(node.nodelist)
            return [_Piece(text, f"({text})" if "/" in text else "")]
        case latexwalker.LatexSpecialsNode():
            return [_Piece("&")]
        case latexwalker.LatexEnvironmentNode():
            return [_Piece(_environment(node.environmentname, _convert(node.nodelist)))]
        case latexwalker.LatexMacroNode() if node.nodeargd and node.nodeargd.argnlist:
            return [_command(node)]
        case latexwalker.LatexMacroNode():
            return [_Piece(_symbol(node.macroname))]
    raise _UnknownError


def _environment(name: str, body: str) -> str:
    if _LINES.fullmatch(name):
        return body.replace("&", " ")
    if name not in _GRID_BRACKETS:
        raise _UnknownError
    rows = [row.split("&") for row in body.split("\n") if row.strip()]
    text = "; ".join(", ".join(cell.strip(" ,") for cell in row) for row in rows)
    return text.join(_GRID_BRACKETS[name])


def _symbol(name: str) -> str:
    if _SIZE.fullmatch(name) or name in _LAYOUT:
        return ""
    if _FUNCTION.fullmatch(name):
        return f" {name.removeprefix('b')} "
    known = _converter().latex_context.get_macro_spec(name)
    text = _SYMBOLS.get(name) or (known and known.simplify_repl)
    if not isinstance(text, str) or not text or len(text.strip()) > 1:
        raise _UnknownError
    return f" {text} " if text in _OPERATORS else text


def _command(node: Any) -> _Piece:
    name = node.macroname
    arguments = node.nodeargd.argnlist
    if name in _WORDS:
        return _Piece(_words(arguments[0]))
    *others, last = [_argument(each) for each in arguments]
    if name in _FRACTIONS:
        text = f"{_term(others[0])}/{_term(last)}"
        return _Piece(text, f"({text})")
    if name in _BINOMIALS:
        return _Piece(f"C({others[0]}, {last})")
    if name == "sqrt":
        return _root(others[0], last)
    if name == "pmod":
        return _Piece(f" (mod {last})")
    if name in _PLAIN_FONTS:
        return _Piece(last, f"({last})" if "/" in last else "")
    if name in _LETTER_FONTS and last.isascii() and last.isalnum():
        return _Piece(_converter().latex_to_text(f"\\{name}{{{last}}}"))
    if name in _ACCENTS and len(last) == 1:
        return _Piece(last + chr(_ACCENTS[name]))
    raise _UnknownError


def _argument(node: Any) -> str:
    if node is None:
        return ""
    return _convert(getattr(node, "nodelist", [node])).strip()


def _words(node: Any) -> str:
    """Ordinary text, in which ^ and _ would be errors."""
    text = str(node.latex_verbatim()).removeprefix("{").removesuffix("}")
    if re.search(r"[\\{}$^_%]", text):
        raise _UnknownError
    return text.replace("\n", " ")


def _root(degree: str, radicand: str) -> _Piece:
    if degree not in _ROOTS:
        text = f"{_bracket(radicand)}^(1/{_term(degree)})"
        return _Piece(text, f"({text})")
    sign = _ROOTS[degree]
    is_plain = radicand.isdecimal() or len(radicand) == 1
    whole = sign + _bracket(radicand)
    return _Piece(sign + radicand, whole) if is_plain else _Piece(whole)


def _term(text: str) -> str:
    return text if _ONE_TERM.fullmatch(text) else _bracket(text)


def _bracket(text: str) -> str:
    return text if re.fullmatch(r"\([^()]*\)", text) else f"({text})"
