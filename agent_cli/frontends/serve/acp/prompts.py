"""Turns the content blocks of an editor's prompt into a message."""

import base64
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import unquote, urlsplit

from acp import schema

from agent_cli.assistant.assistant import Assistant
from agent_cli.assistant.attachments import (
    LARGEST_INPUT,
    Attachment,
    TextFile,
    attachment_from,
    read_attachment,
)
from agent_cli.assistant.frontend import Draft
from agent_cli.errors import UsageError, Warn
from agent_cli.files.images import Image, image_type
from agent_cli.messages import image_part

Block = (
    schema.TextContentBlock
    | schema.ImageContentBlock
    | schema.AudioContentBlock
    | schema.ResourceContentBlock
    | schema.EmbeddedResourceContentBlock
)


def read_prompt(blocks: Sequence[Block], assistant: Assistant, warn: Warn) -> Draft:
    """It blocks while linked files are read. Raises UsageError for content that cannot be sent."""
    texts = []
    attachments = []
    for block in blocks:
        match block:
            case schema.TextContentBlock():
                texts.append(block.text)
            case schema.ImageContentBlock():
                attachments.append(_image(block))
            case schema.EmbeddedResourceContentBlock():
                attachments.append(_embedded(block.resource, warn))
            case schema.ResourceContentBlock():
                texts.append(_name_of(block.uri))
                if linked := _linked_file(block.uri, assistant, warn):
                    attachments.append(linked)
            case _:
                raise UsageError("Audio cannot be sent. Write the message as text.")
    text = "\n".join(texts)
    if not (text.strip() or attachments):
        raise UsageError("The prompt is empty. Write a message.")
    return Draft(text, attachments)


def linked_paths(blocks: Sequence[Block]) -> list[Path]:
    """The local files that the prompt links to. They are read from the disk."""
    links = [block.uri for block in blocks if isinstance(block, schema.ResourceContentBlock)]
    return [path for path in map(_local_path, links) if path]


def _image(block: schema.ImageContentBlock) -> Attachment:
    data = _decode(block.data, "The image")
    if not image_type(data):
        raise UsageError("The image must be a PNG, JPEG, GIF or WebP. Convert it.")
    return image_part(Image(data))


def _embedded(
    resource: schema.TextResourceContents | schema.BlobResourceContents, warn: Warn
) -> Attachment:
    name = _name_of(resource.uri)
    if isinstance(resource, schema.TextResourceContents):
        return TextFile(name, resource.text)
    return attachment_from(_decode(resource.blob, name), name, warn)


def _linked_file(uri: str, assistant: Assistant, warn: Warn) -> Attachment | None:
    """The content of a local file. For anything else, the model gets only the name."""
    path = _local_path(uri)
    if path is None:
        return None
    try:
        real = assistant.environment.real_path(path)
        if not real.is_file():
            return None
        if assistant.may_read(real):
            return read_attachment(str(path), assistant.environment, warn, render_html=False)
        warn(f"A deny rule covers {path}, so only its name is sent.")
    except (UsageError, OSError, ValueError) as error:
        warn(f"Only the name of {path} is sent. {error}")
    return None


def _local_path(uri: str) -> Path | None:
    if not uri.startswith(("file:///", "file://localhost/")):
        return None
    return Path(unquote(urlsplit(uri).path))


def _name_of(uri: str) -> str:
    """A file's path with the fragment that names its lines, or else the URI."""
    path = _local_path(uri)
    if path is None:
        return uri
    fragment = urlsplit(uri).fragment
    return f"{path}#{fragment}" if fragment else str(path)


def _decode(encoded: str, name: str) -> bytes:
    try:
        data = base64.b64decode(encoded)
    except ValueError:
        raise UsageError(f"{name} is not valid base64. Attach it again.") from None
    if len(data) > LARGEST_INPUT:
        raise UsageError(f"{name} is over the limit of {LARGEST_INPUT // 10**6} MB. Send a part.")
    return data
