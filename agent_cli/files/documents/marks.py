"""Writes as text what a page shows by position or font, so that no value changes."""

import re

# Noncharacters, which no document holds. A reader puts them around text, and `resolved` reads them.
RAISED = "\ufdd0"
LOWERED = "\ufdd1"
HIDDEN = "\ufdd2"
END = "\ufdd3"
UNSHOWN_LINE = "\ufdd4"
"""The text of a paragraph that was added only to be counted."""

VERTICAL_ALIGNMENTS = {"superscript": RAISED, "subscript": LOWERED}
"""As Word and Excel name them."""

_SMALL = "0123456789+-−=()"
_SUPERSCRIPTS = str.maketrans(_SMALL + "–", "⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻⁻⁼⁽⁾⁻")
_SUBSCRIPTS = str.maketrans(_SMALL + "–", "₀₁₂₃₄₅₆₇₈₉₊₋₋₌₍₎₋")
_SPAN = re.compile(f"([{RAISED}{LOWERED}{HIDDEN}])([^{RAISED}-{END}\n]*){END}")
_NEIGHBOURS = re.compile(f"([{RAISED}{LOWERED}{HIDDEN}])(?:[^{RAISED}-{END}]*{END}\\1)+")
_AMOUNT = re.compile(r"\W*\d[\d\W]*[^\W\d]{0,3}")
_READS_THE_SAME = re.compile(r"st|nd|rd|th|er|re|ème|[^\w+−-]*|[⁰¹²³⁴-⁹]+")

# Adobe's Symbol encoding, from 0x20 to 0x7E and from 0xA0 to 0xF2.
_SYMBOL_FONT = dict(
    zip(
        [*range(0x20, 0x7F), *range(0xA0, 0xF3)],
        " !∀#∃%&∋()∗+,−./0123456789:;<=>?≅ΑΒΧΔΕΦΓΗΙϑΚΛΜΝΟΠΘΡΣΤΥςΩΞΨΖ[∴]⊥_"
        "‾αβχδεφγηιϕκλμνοπθρστυϖωξψζ{|}∼"
        "€ϒ′≤⁄∞ƒ♣♦♥♠↔←↑→↓°±″≥×∝∂•÷≠≡≈…⏐⎯↵ℵℑℜ℘⊗⊕∅∩∪⊃⊇⊄⊂⊆∈∉∠∇®©™∏√⋅¬∧∨⇔⇐⇑⇒⇓"
        "◊⟨®©™∑⎛⎜⎝⎡⎢⎣⎧⎨⎩⎪ ⟩∫",
        strict=True,
    )
)
_WINGDINGS = {0x6F: "☐", 0x71: "☐", 0xA8: "☐", 0x78: "☒", 0xFD: "☒", 0xFE: "☑"}
_WINGDINGS |= {0xFB: "✗", 0xFC: "✓", 0x6C: "●", 0x9F: "•", 0xA7: "▪", 0xE0: "→", 0x4A: "☺"}
_SYMBOL_FONTS = {"symbol": _SYMBOL_FONT, "wingdings": _WINGDINGS}


def picture(description: str = "", kind: str = "Picture") -> str:
    description = " ".join(description.split())
    return f"[{kind}: {description}]" if description else f"[{kind}]"


def spanned(text: str) -> str:
    """What a cell that spans rows says in the later ones. An amount must not be added up twice."""
    return f"[Same cell as above: {text}]" if _AMOUNT.fullmatch(text) else text


def is_symbol_font(font: str) -> bool:
    return bool(re.fullmatch(r"symbol|wingdings( \d)?|webdings", font.lower()))


def in_font(text: str, font: str) -> str:
    """The characters that a font of symbols draws for these codes, where `m` is a μ."""
    symbols = _SYMBOL_FONTS.get(font.lower(), {})

    def drawn(character: str) -> str:
        code = ord(character)
        is_code = 0x20 < code < 0x100 or 0xF020 <= code <= 0xF0FF
        return symbols.get(code & 0xFF, "[symbol]") if is_code else character

    return "".join(map(drawn, text))


def resolved(text: str) -> str:
    """The text with its raised, lowered and hidden parts written out: `10⁶`, `x^(a+b)`."""
    if not re.search(f"[{RAISED}-{END}]", text):
        return text
    text = _NEIGHBOURS.sub(lambda spans: spans[0].replace(END + spans[1], ""), text)
    text = _SPAN.sub(_written_out, text)
    return re.sub(f"[{RAISED}-{END}]", "", text)


def _written_out(span: re.Match[str]) -> str:
    content = span[2].strip()
    if not content:
        return span[2]
    before, _, after = span[2].partition(content)
    if span[1] == HIDDEN:
        return f"{before}[Hidden text: {content}]{after}"
    if span[1] == RAISED:
        return before + _small(content, _SUPERSCRIPTS, "^") + after
    # CO2 is what people search for, and a lowered part misleads only beside a number.
    neighbours = (
        span.string[span.start() - 1 : span.start()] + span.string[span.end() : span.end() + 1]
    )
    is_beside_number = any(character.isdigit() for character in neighbours)
    return before + _small(content, _SUBSCRIPTS, "_") + after if is_beside_number else span[2]


def _small(content: str, characters: dict[int, int], sign: str) -> str:
    if all(ord(character) in characters for character in content):
        return content.translate(characters)
    if _READS_THE_SAME.fullmatch(content):
        return content
    return sign + (content if re.fullmatch(r"\([^()]*\)", content) else f"({content})")
