"""Recognizes pictures, and scales them to what every provider takes."""

import io
import re
import warnings
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from agent_cli.errors import ToolError

if TYPE_CHECKING:
    from PIL.Image import Image as Pixels

MAX_IMAGE_BYTES = 50_000_000
"""The largest picture that is read, in order to scale it."""
MAX_PIXELS = 120_000_000
SENT_EDGE = 2_000
SENT_BYTES = 3_750_000
"""It is 5 MB as base64."""

_JPEG_QUALITIES = (85, 60, 30)
_EXIF_ORIENTATION = 0x0112
_DECODERS = ("PNG", "JPEG", "GIF", "WEBP")
_SIGNATURES = {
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
            raise ToolError(f"{self.name} is not a PNG, JPEG, GIF or WebP image.")


def image_type(data: bytes) -> str | None:
    """The media type of the image that starts with these bytes, or None if it is not one."""
    for media_type, signature in _SIGNATURES.items():
        if re.match(signature, data, re.DOTALL):
            return media_type
    return None


def too_large_to_scale(name: str) -> ToolError:
    return ToolError(f"{name} is too large a picture to scale. Crop or shrink it first.")


def scaled(image: Image) -> Image:
    """The picture upright, and within `SENT_EDGE` and `SENT_BYTES`. One that fits is not touched.

    It blocks. Raises ToolError if the picture does not fit and cannot be scaled.
    """
    import PIL.Image
    import PIL.ImageOps

    too_large = too_large_to_scale(image.name)
    if len(image.data) > MAX_IMAGE_BYTES:
        raise too_large
    fits = len(image.data) <= SENT_BYTES
    try:
        with warnings.catch_warnings(action="ignore"):
            pixels = PIL.Image.open(io.BytesIO(image.data), formats=_DECODERS)
            if pixels.width * pixels.height > MAX_PIXELS:
                raise too_large
            fits = fits and max(pixels.size) <= SENT_EDGE
            is_photo = pixels.format != "PNG" and pixels.format != "GIF"
            if fits and not (is_photo and pixels.getexif().get(_EXIF_ORIENTATION, 1) != 1):
                return image
            pixels.draft(None, (SENT_EDGE, SENT_EDGE))
            upright = PIL.ImageOps.exif_transpose(pixels)
        return Image(encoded(upright, is_photo=is_photo), image.name)
    except PIL.Image.DecompressionBombError:
        raise too_large from None
    except (OSError, ValueError, SyntaxError):
        if fits:  # The provider's decoder may be more lenient.
            return image
        raise ToolError(f"{image.name} is a damaged picture. Save it again.") from None


def encoded(pixels: "Pixels", *, is_photo: bool = False) -> bytes:
    """The pixels as a file that fits: PNG if it can be, which keeps small text sharp, or JPEG."""
    import PIL.Image

    if pixels.mode.startswith("I"):  # Converting 16 bits of grey would clip them.
        pixels = pixels.convert("I").point(lambda value: value / 256)
    pixels = pixels.convert("RGBA" if pixels.has_transparency_data else "RGB")
    pixels.thumbnail((SENT_EDGE, SENT_EDGE))
    if not is_photo and len(data := _saved(pixels, "PNG")) <= SENT_BYTES:
        return data
    on_white = PIL.Image.new("RGB", pixels.size, "white")
    on_white.paste(pixels, mask=pixels if pixels.mode == "RGBA" else None)
    for quality in _JPEG_QUALITIES:
        if len(data := _saved(on_white, "JPEG", quality=quality)) <= SENT_BYTES:
            break
    return data


def _saved(pixels: "Pixels", kind: str, **options: int) -> bytes:
    file = io.BytesIO()
    pixels.save(file, kind, **options)
    return file.getvalue()
