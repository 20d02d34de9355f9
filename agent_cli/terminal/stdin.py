"""Reads standard input, whole or line by line, within the limits."""

import codecs
import io
import os
import stat
from collections.abc import AsyncGenerator, Iterator
from functools import cache, partial
from itertools import chain

from agent_cli.assistant.attachments import STDIN, Attachment, read_stream
from agent_cli.errors import UsageError, Warn
from agent_cli.files.decoding import UTF_8, NotTextError, decode
from agent_cli.system.pipes import wait_readable
from agent_cli.system.threads import in_thread
from agent_cli.util.text import fix_surrogates

LONGEST_LINE = 1_000_000
_SECONDS_BEFORE_A_NOTICE = 2
_BLOCK_BYTES = 1 << 16
_SAMPLE_BYTES = 5_000_000
_BOM = "\ufeff"
_TO_UTF_8 = 'Save the file as UTF-8 ("CSV UTF-8" in a spreadsheet), or convert it, as iconv does.'


def read_piped(stdin: int, warn: Warn) -> Attachment | None:
    """All that is piped in: text, a document or a picture. None if it is blank or a terminal."""
    if os.isatty(stdin):
        return None
    if not wait_readable(stdin, _SECONDS_BEFORE_A_NOTICE):
        warn("Waiting for stdin. If nothing is coming, add --no-stdin.")
    return read_stream(stdin, partial(_read, stdin), warn)


async def read_lines(stdin: int, warn: Warn) -> AsyncGenerator[str]:
    """Yield the lines that are not blank, holding one block of the input at a time."""
    warn_once = cache(warn)
    blocks = _blocks_of_lines(stdin, warn)
    while lines := await in_thread(lambda: next(blocks, None)):
        for line in lines:
            text = fix_surrogates(line)
            if text != line:
                warn_once(f"stdin has bytes that are not UTF-8, and were replaced. {_TO_UTF_8}")
            if _has_text(text):
                yield text.removeprefix(_BOM).removesuffix("\n")


def checked_lines(stdin: int, warn: Warn = lambda note: None) -> Iterator[str]:
    """Yield every line, ending in LF. Raise UsageError for one that does not fit the encoding."""
    for number, line in enumerate(chain.from_iterable(_blocks_of_lines(stdin, warn)), 1):
        if fix_surrogates(line) != line:
            raise UsageError(f"Line {number} of stdin is not UTF-8 text. {_TO_UTF_8}")
        yield line


def count_lines(stdin: int) -> int | None:
    """Count the lines that are not blank. None unless stdin is a file, which can be reread."""
    if not _is_file(stdin):
        return None
    start = os.lseek(stdin, 0, os.SEEK_CUR)
    try:
        return sum(map(_has_text, chain.from_iterable(_blocks_of_lines(stdin, lambda note: None))))
    except UsageError:  # It is raised again when that line's turn comes.
        return None
    finally:
        os.lseek(stdin, start, os.SEEK_SET)


def joined(prompt: str, piped: str) -> str:
    """The prompt and the piped text as one message."""
    return "\n\n".join(part.strip("\n") for part in (prompt, piped) if part.strip())


def _has_text(line: str) -> bool:
    return bool(line.removeprefix(_BOM).strip())


def _blocks_of_lines(stdin: int, warn: Warn) -> Iterator[list[str]]:
    """The whole lines of each block as it arrives. No list is empty."""
    number = 1
    rest = ""
    for text in chain(_decoded_blocks(stdin, warn), [None]):
        *whole, rest = (rest + (text or "")).split("\n")
        lines = [f"{line}\n" for line in whole]
        for index, line in enumerate([*lines, rest]):
            if problem := _problem_of(line):
                if index:
                    yield lines[:index]
                raise UsageError(f"Line {number + index} of stdin {problem}")
        if text is None and rest:
            lines.append(rest)
        if lines:
            yield lines
        number += len(lines)


def _problem_of(line: str) -> str | None:
    if len(line) > LONGEST_LINE:
        return f"is over {LONGEST_LINE // 10**6} MB. Split it."
    return "has a NUL byte, as binary files do. Remove it." if "\0" in line else None


def _decoded_blocks(stdin: int, warn: Warn) -> Iterator[str]:
    """A pipe's encoding is judged from its first block, so that work can start at once."""
    block = _read(stdin, _SAMPLE_BYTES if _is_file(stdin) else _BLOCK_BYTES)
    try:
        sample = decode(block)
    except NotTextError:
        raise UsageError("stdin is binary, not lines of text. Convert it to text first.") from None
    if note := sample.note(STDIN):
        warn(note)
        yield _BOM  # A spreadsheet opens the output, which is UTF-8, rightly only with one.
    errors = "surrogateescape" if sample.encoding == UTF_8 else "replace"
    from_bytes = codecs.getincrementaldecoder(sample.encoding)(errors)
    decoder = io.IncrementalNewlineDecoder(from_bytes, translate=True)
    while block:
        yield decoder.decode(block)
        block = _read(stdin)
    yield decoder.decode(b"", final=True)


def _is_file(stdin: int) -> bool:
    return stat.S_ISREG(os.fstat(stdin).st_mode)


def _read(stdin: int, size: int = _BLOCK_BYTES) -> bytes:
    wait_readable(stdin)  # The parent may have made it non-blocking.
    try:
        return os.read(stdin, size)
    except OSError as error:
        raise UsageError(f"Cannot read stdin: {error.strerror}. Add --no-stdin.") from None
