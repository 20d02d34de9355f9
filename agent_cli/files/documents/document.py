"""What the reader gives for a file, and the limits within which it reads."""

from bisect import bisect_right

from agent_cli.errors import ToolError
from agent_cli.util.quick_dataclass import quick_dataclass

MAX_DOCUMENT_BYTES = 50_000_000
MAX_PDF_PAGES = 2_000
MAX_SECONDS = 60
MAX_MEMORY_BYTES = 1_000_000_000

DATA_ADVICE = "The user can make it a database to query with --data PATH, or /data PATH in a chat."


class DocumentError(ToolError):
    """A file gives no text. The message names the file, the cause and the next step."""


@quick_dataclass
class Document:
    """What a file says."""

    text: str
    """With `\\n` line endings. Headings, lists and tables are in Markdown."""
    kind: str = "text"
    """As people call it: `text`, `HTML`, `PDF`, `Word`, `Excel` and so on."""
    notes: tuple[str, ...] = ()
    """Sentences to show with the text: its encoding, and what of the file is not in it."""
    page_starts: tuple[int, ...] = ()
    """The number of each line such as `[Page 2 of 9]` or `[Slide 2 of 9]`."""
    is_scan: bool = False
    """It is a PDF with no text at all."""

    def page_of(self, line_number: int) -> int | None:
        return bisect_right(self.page_starts, line_number) or None
