"""Reads the files that go with a message, and composes the message."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from agent_cli.config.settings import LlmSettings
from agent_cli.errors import ToolError, UsageError, Warn
from agent_cli.files.decoding import NotTextError, decode, with_unix_newlines
from agent_cli.files.images import Image, image_type
from agent_cli.files.large_text import LargeText, keep, take_in
from agent_cli.messages import ImagePart, TextPart, UserMessage, image_part, labelled
from agent_cli.system.environment import Environment
from agent_cli.system.paths import expanded
from agent_cli.tooling.context import UNRESTRICTED, CallContext, calling
from agent_cli.util.quick_dataclass import quick_dataclass
from agent_cli.util.secrets import redact
from agent_cli.util.text import fix_surrogates

LARGEST_INPUT = 10_000_000
"""Of a text that goes into a prompt."""
MAX_SCANNED_PAGES = 20
STDIN = "stdin"

_LINE_RANGE = r"(.+):(\d{1,9})(?:-(\d{1,9}))?"
_FILE_BLOCK = r'(?s)(?:\n\n|\A)<file name="([^\n]*)">\n(.*?)\n</file>(?=\n\n<file name="|\Z)'
_CHARACTERS_PER_TOKEN = 2.5
"""Logs and tables take more tokens than prose, and the answer needs room too."""
_CHARACTERS_IF_UNKNOWN = 1_000_000
_SAMPLE_BYTES = 1_000


@quick_dataclass
class TextFile:
    name: str
    text: str
    is_piped: bool = False
    """Piped text is a part of the prompt, and is not set off as a file."""


@quick_dataclass
class Scan:
    """A PDF that has no text."""

    name: str
    pages: tuple[ImagePart, ...]


Attachment = ImagePart | TextFile | LargeText | Scan


@quick_dataclass
class Overflow:
    """Where a text that is too long for the model is kept, for the file tools to search."""

    directory: Path
    window: int | None
    """The model's context, in tokens."""
    warn: Warn


def read_attachment(
    name: str, environment: Environment, warn: Warn, *, render_html: bool = True
) -> Attachment:
    """It blocks. Raises UsageError."""
    from agent_cli.files.documents import is_html

    shown = fix_surrogates(name)
    with _as_usage_error(shown), environment.path(name).open("rb") as file:
        content = take_in(file.fileno(), file.read, shown)
    if isinstance(content, LargeText):
        return content
    return attachment_from(content, shown, warn, render_html=render_html and is_html(name))


def read_stream(descriptor: int, read: Callable[[int], bytes], warn: Warn) -> Attachment | None:
    """What is piped in, or None if that is blank. It blocks. Raises UsageError."""
    with _as_usage_error(STDIN):
        content = take_in(descriptor, read, STDIN)
    if isinstance(content, LargeText):
        return content
    piped = attachment_from(content, STDIN, warn) if content else None
    if not isinstance(piped, TextFile):
        return piped
    return TextFile(STDIN, piped.text, is_piped=True) if piped.text.strip() else None


def attachment_from(data: bytes, name: str, warn: Warn, *, render_html: bool = False) -> Attachment:
    """A file's content as pictures or as text. It blocks. Raises UsageError if it is neither."""
    from agent_cli.files.documents import read_document

    with _as_usage_error(name):
        if image_type(data):
            return image_part(Image(data, name))
        document = read_document(data, name, render_html=render_html)
        if document.is_scan:
            return _scan(data, name, len(document.page_starts))
    notes = list(document.notes)
    if render_html and document.kind == "HTML":
        notes.append(f"{name} was read as the page shows it. To send its source, pipe it in.")
    for note in notes:
        warn(note)
    # Without them the model would take a part, or a wrong guess, for the file.
    remarks = [labelled("note", note) for note in document.notes]
    return TextFile(name, "\n".join([document.text.rstrip("\n"), *remarks]))


def read_mention(name: str, environment: Environment, warn: Warn) -> Attachment | None:
    """A file, some of its lines as in `a.py:10-20`, or a directory's listing. None if missing."""
    path = environment.path(name)
    # Path's own methods raise for a name that is too long.
    if name.endswith("/"):
        is_directory = os.path.isdir(path)  # noqa: PTH112
        return TextFile(name, _listing(path.resolve(), environment)) if is_directory else None
    if os.path.isfile(path):  # noqa: PTH113
        return read_attachment(name, environment, warn, render_html=False)
    span = re.fullmatch(_LINE_RANGE, name)
    if not span:
        return None
    whole = read_mention(span[1], environment, warn)
    if not isinstance(whole, TextFile):
        return whole
    first = int(span[2])
    last = int(span[3] or first)
    lines = whole.text.split("\n")
    if not 1 <= first <= min(last, len(lines)):
        raise UsageError(f"{span[1]} has lines 1 to {len(lines):,}. Name some of those.")
    return TextFile(name, "\n".join(lines[first - 1 : last]))


def read_bytes(name: str, base: Path = Path()) -> bytes:
    """The content of a file of settings, within the limit. A relative name starts from `base`."""
    with _as_usage_error(name), (base / expanded(name)).open("rb") as file:
        data = file.read(LARGEST_INPUT + 1)
    if len(data) > LARGEST_INPUT:
        raise UsageError(f"{name} is over the limit of {LARGEST_INPUT // 10**6} MB. Send a part.")
    return data


def as_text(data: bytes, name: str, warn: Warn) -> str:
    try:
        decoded = decode(data)
    except NotTextError:
        raise UsageError(f"{name} is binary, not text. Check the path.") from None
    if note := decoded.note(name):
        warn(f"{note} If that is wrong, save it as UTF-8.")
    return with_unix_newlines(decoded.text)


def check_visible(attachments: Sequence[Attachment], settings: LlmSettings) -> None:
    """Raise UsageError if there is a picture, and the model is known to have no vision."""
    if settings.facts.vision is not False:
        return
    model = settings.endpoint.model or "The starter model"
    advice = "Choose a model with vision; `agent models` marks them."
    for attachment in attachments:
        if isinstance(attachment, ImagePart):
            raise UsageError(f"{model} cannot see images, such as {attachment.name}. {advice}")
        if isinstance(attachment, Scan):
            raise UsageError(
                f"{attachment.name} has no text, so it may be a scan, and {model} cannot see "
                f"images. {advice} Or run OCR on the file first."
            )


def compose(
    text: str,
    attachments: Sequence[Attachment],
    settings: LlmSettings,
    overflow: Overflow | None = None,
) -> UserMessage:
    """It blocks if a text has to be kept. `overflow` is None if no tool could search it."""
    check_visible(attachments, settings)
    kept = _too_long(attachments, len(text), overflow)
    texts = [text.strip("\n")] if text.strip() else []
    images: list[ImagePart] = []
    for index, attachment in enumerate(attachments):
        if isinstance(attachment, ImagePart):
            images.append(attachment)
        elif isinstance(attachment, Scan):
            texts.append(_file_block(attachment.name, "[Its pages follow as pictures.]"))
            images += attachment.pages
        elif index in kept or isinstance(attachment, LargeText):
            texts.append(_file_block(attachment.name, _keep_as_file(attachment, overflow)))
        elif attachment.is_piped:
            texts.append(attachment.text.strip("\n"))
        else:
            texts.append(_file_block(attachment.name, attachment.text))
    whole = "\n\n".join(texts) if attachments else text
    return UserMessage((TextPart(redact(fix_surrogates(whole))), *images))


def take_apart(message: UserMessage) -> tuple[str, list[Attachment]]:
    """The text and the attachments that `compose` made the message of."""
    text = message.own_text
    blocks = list(re.finditer(_FILE_BLOCK, text))
    if not blocks or blocks[-1].end() < len(text):
        return text, [*message.images]
    files = [TextFile(block[1], block[2]) for block in blocks]
    return text[: blocks[0].start()], [*files, *message.images]


def _file_block(name: str, text: str) -> str:
    return f'<file name="{name}">\n{text.rstrip()}\n</file>'


def _scan(data: bytes, name: str, count: int) -> Scan:
    from agent_cli.files.documents import draw_pages

    if count > MAX_SCANNED_PAGES:
        raise UsageError(
            f"{name} has no text, so it may be a scan. At most {MAX_SCANNED_PAGES} pages can go as "
            f"pictures, and it has {count:,}. Split it, or run OCR on it first."
        )
    return Scan(name, tuple(map(image_part, draw_pages(data, name, range(1, count + 1)))))


def _too_long(attachments: Sequence[Attachment], used: int, overflow: Overflow | None) -> set[int]:
    """The indexes of the longest texts, without which the rest fit into the prompt."""
    room: float = LARGEST_INPUT
    if overflow:
        window = overflow.window
        room = window * _CHARACTERS_PER_TOKEN if window else _CHARACTERS_IF_UNKNOWN
    sizes = {n: len(one.text) for n, one in enumerate(attachments) if isinstance(one, TextFile)}
    too_long = set()
    for index in sorted(sizes, key=sizes.__getitem__):
        used += sizes[index]
        if used > room and sizes[index] > 2 * _SAMPLE_BYTES:
            too_long.add(index)
    return too_long


def _keep_as_file(attachment: TextFile | LargeText, overflow: Overflow | None) -> str:
    """Save the text, and give what the model reads in its place."""
    from agent_cli.files.documents.document import DATA_ADVICE
    from agent_cli.files.documents.formats import has_table_name

    name = attachment.name
    table_advice = f" {DATA_ADVICE}" if has_table_name(name) else ""
    if overflow is None:
        raise UsageError(
            f"{name} is over the limit of {LARGEST_INPUT // 10**6} MB for a prompt. Send a part, "
            f"or give the model search_files, so that it can search it as a file.{table_advice}"
        )
    if isinstance(attachment, LargeText):
        blocks = attachment.blocks()
    else:
        blocks = iter([attachment.text.encode(errors="replace")])
    try:
        path = keep(blocks, overflow.directory)
        with path.open("rb") as file:
            start = file.read(_SAMPLE_BYTES)
    except OSError as error:
        raise UsageError(f"Cannot keep {name} as a file: {error.strerror}. Send a part.") from None
    overflow.warn(
        f"{name} is too long for the model to read whole, so it gets a file to search."
        f"{table_advice}"
    )
    return (
        f"[It has {path.stat().st_size:,} bytes, too many to show. All of it is in {path}. Use "
        "search_files and read_file on that path, and say so if your answer rests on a part of it."
        f"{table_advice} It begins:]\n{as_text(start, name, lambda note: None)}"
    )


def _listing(directory: Path, environment: Environment) -> str:
    from agent_cli.tooling.file_listing import listing

    context = CallContext(
        environment=environment, restrictions=UNRESTRICTED, directories=(directory,)
    )
    with _as_usage_error(str(directory)), calling(context):
        result = listing(directory)
    notes = [labelled("note", note) for note in (*result.notes, result.partial) if note]
    return "\n".join([result.text or "", *notes])


@contextmanager
def _as_usage_error(name: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UsageError(f"Cannot read {name}: {error.strerror}. Check the path.") from None
    except ToolError as error:
        raise UsageError(str(error)) from None
