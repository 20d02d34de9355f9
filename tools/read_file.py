"""The read_file tool, for text, documents and pictures."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

from pydantic import Field

from agent_cli import Image, ToolError, ToolResult, tool
from agent_cli.events import Display
from agent_cli.files.atomic import open_real
from agent_cli.files.images import MAX_IMAGE_BYTES, image_type
from agent_cli.tooling.file_paths import display_path, is_secret, readable_path, require_file

_SIGNATURE_BYTES = 1024


@tool(reads="path", mutates=False, confirm=is_secret, display=Display(brief=True))
def read_file(
    path: str,
    start_line: int = 1,
    line_count: Annotated[int, Field(ge=1)] | None = None,
    line_numbers: bool = False,
    page_as_image: int | None = None,
) -> ToolResult | Image:
    """Read text, a PDF, an Office file or an image.

    Args:
        start_line: -20 reads the last 20 lines.
        line_count: 500 by default.
    """
    from agent_cli.files.documents import MAX_DOCUMENT_BYTES, draw_pages, is_pdf
    from agent_cli.tooling.file_reading import read_lines

    file = readable_path(path)
    require_file(file)
    name = display_path(file)
    start = _read(file, _SIGNATURE_BYTES)
    if image_type(start):
        if file.stat().st_size > MAX_IMAGE_BYTES:
            raise ToolError(f"{name} has over {MAX_IMAGE_BYTES:,} bytes. Scale it down first.")
        return Image(_read(file, MAX_IMAGE_BYTES), name)
    # Some models fill in every argument, whatever the file.
    if page_as_image and is_pdf(start, name):
        return draw_pages(_read(file, MAX_DOCUMENT_BYTES + 1), name, [page_as_image])[0]
    result = read_lines(file, name, start_line, line_count, line_numbers=line_numbers)
    if page_as_image:
        return replace(result, notes=[*result.notes, "Only a PDF's page can be shown as an image."])
    return result


def _read(file: Path, count: int) -> bytes:
    try:
        with open_real(file) as stream:
            return stream.read(count)
    except OSError as error:
        raise ToolError(f"Cannot read {display_path(file)}: {error.strerror}.") from None
