"""Files that go with a message."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from agent_cli import documents
from agent_cli.config.settings import LlmSettings
from agent_cli.errors import UsageError
from agent_cli.messages import ImagePart, TextPart, UserMessage
from agent_cli.secrets import redact
from agent_cli.text import well_formed

LARGEST_INPUT = 10_000_000


@dataclass(frozen=True)
class TextFile:
    name: str
    text: str


Attachment = ImagePart | TextFile


def read_attachment(name: str) -> Attachment:
    data, name = read_bytes(name), well_formed(name)
    if documents.image_type(data):
        return documents.image_part(documents.Image(data, name))
    return TextFile(name, as_text(data, name, "Attach UTF-8 text, or a PNG, JPEG, GIF or WebP."))


def read_bytes(name: str) -> bytes:
    try:
        with Path(name).expanduser().open("rb") as file:
            data = file.read(LARGEST_INPUT + 1)
    except (OSError, RuntimeError) as error:
        cause = error.strerror if isinstance(error, OSError) else "No such user"
        raise UsageError(f"Cannot read {name}: {cause}. Check the path.") from None
    if len(data) > LARGEST_INPUT:
        raise UsageError(f"{name} is over the limit of {LARGEST_INPUT // 10**6} MB. Send a part.")
    return data


def as_text(data: bytes, name: str, advice: str = "Give it as UTF-8 text.") -> str:
    refuse_binary(data, name, advice)
    return data.decode("utf-8-sig", "replace").replace("\r\n", "\n")


def refuse_binary(data: bytes, name: str, advice: str) -> None:
    if b"\0" in data:
        raise UsageError(f"{name} is binary or UTF-16, not text that can be read. {advice}")


def check_visible(attachments: Sequence[Attachment], settings: LlmSettings) -> None:
    for attachment in attachments:
        if isinstance(attachment, ImagePart) and settings.facts.vision is False:
            raise UsageError(
                f"{settings.endpoint.model or 'The starter model'} cannot see images, such as "
                f"{attachment.name}. Choose a model with vision; `agent models` marks them."
            )


def compose(text: str, attachments: Sequence[Attachment], settings: LlmSettings) -> UserMessage:
    check_visible(attachments, settings)
    files = [
        f'<file name="{file.name}">\n{file.text.rstrip()}\n</file>'
        for file in attachments
        if isinstance(file, TextFile)
    ]
    images = tuple(image for image in attachments if isinstance(image, ImagePart))
    return UserMessage((TextPart(redact(well_formed("\n\n".join([text, *files])))), *images))
