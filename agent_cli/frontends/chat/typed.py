"""Tells what the user typed from what they pasted. Only typing attaches a file or approves a URL.

In pasted text, the first character of each @mention and URL is replaced by a stand-in, which the
message box draws as that character. So the difference outlasts editing, the queue and the history.
"""

import os
import re
import shlex
from collections.abc import Collection
from urllib.parse import unquote

from agent_cli.system.environment import Environment
from agent_cli.util.text import fix_surrogates

TRAILING_PUNCTUATION = ".,;:!?)"
"""After an unquoted mention or a URL, these belong to the sentence."""

# Unicode keeps these code points for a program's own use.
_STAND_INS = {"@": "\ufdd0", "h": "\ufdd1", "!": "\ufdd2", "/": "\ufdd3"}
_ORIGINALS = str.maketrans({stand_in: original for original, stand_in in _STAND_INS.items()})
_MENTION = re.compile(r'(?<!\S)@(?:"([^"\n]+)"|(\S+))')
_URL = re.compile(r"https?://\S+")
_START_OF_EITHER = re.compile(r"(?<!\S)@|h(?=ttps?://)")
_DROPPED_FILE = re.compile(r'[^"\n]+\.(png|jpe?g|gif|webp|pdf)', re.IGNORECASE)
_MAX_DROP_LENGTH = 20_000


def as_pasted(text: str, *, but: Collection[str] = ()) -> str:
    """The text with no mention or URL in effect, `but` these. Several lines are no command."""

    def replace(start: re.Match[str]) -> str:
        whole = _MENTION.match(text, start.start()) or _URL.match(text, start.start())
        return start[0] if whole and whole[0] in but else _STAND_INS[start[0]]

    marked = _START_OF_EITHER.sub(replace, text)
    return _as_message(marked) if "\n" in text.strip() else marked


def from_argument(text: str) -> str:
    """The first message, from the command line. A script may have made it, so it runs no `!`."""
    text = fix_surrogates(text).strip()
    marked = as_pasted(text, but=() if "\n" in text else urls(text))
    return _as_message(marked) if marked.startswith("!") else marked


def _as_message(text: str) -> str:
    return _STAND_INS[text[0]] + text[1:] if text.startswith(("!", "/")) else text


def plain(text: str) -> str:
    """The text as the user sees it."""
    return text.translate(_ORIGINALS)


def in_effect(text: str) -> list[str]:
    """The mentions and URLs that were typed."""
    return [found[0] for pattern in (_MENTION, _URL) for found in pattern.finditer(text)]


def urls(text: str) -> list[str]:
    """The URLs that were typed."""
    return _URL.findall(text)


def mentions(text: str) -> list[str]:
    """The names that follow a typed @."""
    found = _MENTION.findall(text)
    names = [quoted or bare.rstrip(TRAILING_PUNCTUATION) for quoted, bare in found]
    return list(dict.fromkeys(map(plain, names)))


def quoted(path: str) -> str:
    """The path as a mention must spell it."""
    return f'"{path}"' if re.search(r"\s", path) or path[-1] in TRAILING_PUNCTUATION else path


def text_for_paste(pasted: str, before: str, environment: Environment) -> str:
    """What a paste puts in the draft, after the text `before` the cursor."""
    pasted = pasted.replace("\r\n", "\n").replace("\r", "\n")
    takes_a_path = re.fullmatch(r"!.*|/(attach|data|diff|export) .*|(.*\s)?@\"?", before, re.DOTALL)
    if not takes_a_path and (paths := _dropped_files(pasted.strip(), environment)):
        return mention_after(before, *paths)
    if _URL.fullmatch(pasted.strip()):
        return pasted
    return as_pasted(pasted)


def mention_after(before: str, *paths: str) -> str:
    """The text that attaches these files, if it is put after `before`."""
    gap = " " if before[-1:].strip() else ""
    return gap + "".join(f"@{quoted(path)} " for path in paths)


def _dropped_files(text: str, environment: Environment) -> list[str]:
    """The pictures and PDFs that the text consists of, in the ways that terminals write them."""
    if not text or len(text) > _MAX_DROP_LENGTH:
        return []
    try:
        words = shlex.split(text)
    except ValueError:
        words = [text]
    for spelling in ([text], words):
        paths = [unquote(each[7:]) if each.startswith("file:///") else each for each in spelling]
        if all(_is_picture_or_pdf(path, environment) for path in paths):
            return paths
    return []


def _is_picture_or_pdf(path: str, environment: Environment) -> bool:
    """The name of a link's target counts too, since that is what would be read."""
    if not (path.isprintable() and _DROPPED_FILE.fullmatch(path)):
        return False
    real = environment.real_path(path)
    return os.path.isfile(real) and bool(_DROPPED_FILE.fullmatch(real.name))  # noqa: PTH113
