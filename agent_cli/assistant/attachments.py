"""Reads the files that go with a message, and composes the message."""

import json
import os
import re
from collections.abc import Sequence
from pathlib import Path

from agent_cli.config.paths import expanded
from agent_cli.config.settings import LlmSettings
from agent_cli.errors import ToolError, UsageError, Warn
from agent_cli.files import documents
from agent_cli.messages import ImagePart, TextPart, UserMessage, image_part
from agent_cli.system.environment import Environment
from agent_cli.tooling.context import UNRESTRICTED, CallContext, calling
from agent_cli.tooling.toolbox import load_toolbox
from agent_cli.util.quick_dataclass import quick_dataclass
from agent_cli.util.secrets import redact
from agent_cli.util.text import fix_surrogates

LARGEST_INPUT = 10_000_000
_LINE_RANGE = r"(.+):(\d{1,9})(?:-(\d{1,9}))?"


@quick_dataclass
class TextFile:
    name: str
    text: str


Attachment = ImagePart | TextFile


def read_attachment(name: str, environment: Environment, warn: Warn) -> Attachment:
    data = read_bytes(name, environment.cwd)
    return attachment_from(data, fix_surrogates(name), warn)


def attachment_from(data: bytes, name: str, warn: Warn) -> Attachment:
    """A file's content as an image or as text. Raises UsageError if it is neither."""
    if documents.image_type(data):
        return image_part(documents.Image(data, name))
    try:
        text = documents.text_of(data, name)
    except documents.DocumentError as error:
        raise UsageError(str(error)) from None
    if text is None:
        advice = "Attach UTF-8 text, a PDF, a .docx, or a PNG, JPEG, GIF or WebP."
        text = as_text(data, name, warn, advice)
    return TextFile(name, text)


def read_mention(name: str, environment: Environment, warn: Warn) -> Attachment | None:
    """A file, some of its lines as in `a.py:10-20`, or a directory's listing. None if missing."""
    path = environment.path(name)
    # Path's own methods raise for a name that is too long.
    if name.endswith("/"):
        is_directory = os.path.isdir(path)  # noqa: PTH112
        return TextFile(name, _listing(path.resolve(), environment, warn)) if is_directory else None
    if os.path.isfile(path):  # noqa: PTH113
        return read_attachment(name, environment, warn)
    span = re.fullmatch(_LINE_RANGE, name)
    if not span:
        return None
    whole = read_mention(span[1], environment, warn)
    if not isinstance(whole, TextFile):
        return whole
    first = int(span[2])
    last = int(span[3] or first)
    lines = whole.text.removesuffix("\n").split("\n")
    if not 1 <= first <= min(last, len(lines)):
        raise UsageError(f"{span[1]} has lines 1 to {len(lines):,}. Name some of those.")
    return TextFile(name, "\n".join(lines[first - 1 : last]))


def _listing(directory: Path, environment: Environment, warn: Warn) -> str:
    (list_files,) = load_toolbox(["list_files"], warn)
    context = CallContext(
        environment=environment, restrictions=UNRESTRICTED, directories=(directory,)
    )
    try:
        with calling(context):
            return json.dumps(list_files(path=str(directory)), ensure_ascii=False)
    except (OSError, ToolError) as error:
        raise UsageError(f"Cannot list {directory}: {error}") from None


def read_bytes(name: str, base: Path = Path()) -> bytes:
    """A file's content, within the limit. A relative name starts from `base`."""
    try:
        with (base / expanded(name)).open("rb") as file:
            data = file.read(LARGEST_INPUT + 1)
    except OSError as error:
        raise UsageError(f"Cannot read {name}: {error.strerror}. Check the path.") from None
    if len(data) > LARGEST_INPUT:
        raise UsageError(f"{name} is over the limit of {LARGEST_INPUT // 10**6} MB. Send a part.")
    return data


def as_text(data: bytes, name: str, warn: Warn, advice: str = "Give it as UTF-8 text.") -> str:
    refuse_binary(data, name, advice)
    text = data.decode("utf-8-sig", "replace")
    if text.count("\ufffd") > data.count("\ufffd".encode()):
        warn(f"{name} is not UTF-8, so some characters were replaced. Convert it, as iconv does.")
    return text.replace("\r\n", "\n")


def refuse_binary(data: bytes, name: str, advice: str) -> None:
    if b"\0" in data:
        raise UsageError(f"{name} is binary or UTF-16, not text that can be read. {advice}")


def check_visible(attachments: Sequence[Attachment], settings: LlmSettings) -> None:
    """Raise UsageError if there is an image, and the model is known to have no vision."""
    for attachment in attachments:
        if isinstance(attachment, ImagePart) and settings.facts.vision is False:
            raise UsageError(
                f"{settings.endpoint.model or 'The starter model'} cannot see images, such as "
                f"{attachment.name}. Choose a model with vision; `agent models` marks them."
            )


def compose(text: str, attachments: Sequence[Attachment], settings: LlmSettings) -> UserMessage:
    check_visible(attachments, settings)
    texts = [text]
    images = []
    for attachment in attachments:
        if isinstance(attachment, TextFile):
            texts.append(f'<file name="{attachment.name}">\n{attachment.text.rstrip()}\n</file>')
        else:
            images.append(attachment)
    whole = redact(fix_surrogates("\n\n".join(texts)))
    return UserMessage((TextPart(whole), *images))
