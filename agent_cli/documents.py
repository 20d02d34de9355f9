"""What a file's bytes hold for a model."""

import base64
import re
from dataclasses import dataclass, field

from agent_cli.errors import ToolError
from agent_cli.messages import ImagePart

_IMAGE_STARTS = {
    "image/png": rb"\x89PNG\r\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"RIFF....WEBP",
}


@dataclass(frozen=True)
class Image:
    """A PNG, JPEG, GIF or WebP that a tool returns, alone or inside a list or dict."""

    data: bytes = field(repr=False)
    name: str = "image"

    def __post_init__(self) -> None:
        if not image_type(self.data):
            raise ToolError(f"{self.name} is no PNG, JPEG, GIF or WebP image.")


def image_type(data: bytes) -> str | None:
    return next(
        (kind for kind, start in _IMAGE_STARTS.items() if re.match(start, data, re.S)), None
    )


def image_part(image: Image) -> ImagePart:
    encoded = base64.b64encode(image.data).decode()
    return ImagePart(image.name, f"data:{image_type(image.data)};base64,{encoded}")
