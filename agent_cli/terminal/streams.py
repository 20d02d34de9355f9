"""Keeps the standard streams from tools, and writes text to them safely."""

import codecs
import io
import json
import os
import re
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from textwrap import TextWrapper
from typing import Any, TextIO

from agent_cli.system.pipes import wait_writable
from agent_cli.system.terminal import open_keyboard
from agent_cli.util.json_values import to_json
from agent_cli.util.secrets import redact
from agent_cli.util.text import printable

_MAX_CAPTURED_LINE = 2000
_NOT_ASCII = re.compile(r"[^\x00-\x7f]+")


class Streams:
    """Private copies of stdin, stdout and stderr.

    Once it is made, descriptor 0 is empty and descriptor 1 leads to standard error. So a tool can
    neither read the user's input nor print into the answer.
    """

    def __init__(self, *, quiet: bool = False) -> None:
        self.stdin = os.dup(0)
        self.out = _private_copy(1)
        self.err = _private_copy(2)
        null_device = os.open(os.devnull, os.O_RDWR)
        os.dup2(null_device, 0)
        self._tool_output = null_device if quiet else self.err.fileno()
        _redirect(self._tool_output)
        sys.stdout = sys.stderr

    @cached_property
    def keyboard(self) -> int | None:
        """The descriptor on which the user can answer a question, or None if nobody can."""
        if not self.err.isatty():
            return None
        return open_keyboard(self.stdin)

    @contextmanager
    def capturing(self, show: Callable[[str], None]) -> Iterator[None]:
        """Pass each line that tools print to `show`, on another thread."""
        source, sink = os.pipe()

        def pump() -> None:
            with os.fdopen(source, errors="replace") as lines:
                while line := lines.readline(_MAX_CAPTURED_LINE):
                    show(line.rstrip())

        reader = threading.Thread(target=pump, daemon=True)
        reader.start()
        _redirect(sink)
        os.close(sink)
        try:
            yield
        finally:
            _redirect(self._tool_output)
            reader.join(0.1)  # A tool's child may hold the pipe open for ever.

    @contextmanager
    def uncaptured(self) -> Iterator[None]:
        """Pause `capturing`, so that a child process writes to standard error itself."""
        earlier = os.dup(2)
        _redirect(self._tool_output)
        try:
            yield
        finally:
            _redirect(earlier)
            os.close(earlier)


def emit(stream: TextIO, text: str) -> None:
    """Write and flush, with keys masked. For a terminal, control characters are escaped."""
    text = redact(text)
    stream.write(printable(text) if stream.isatty() else text)
    stream.flush()


def emit_json(stream: TextIO, value: object, indent: int | None = None) -> None:
    """Write a value as JSON, followed by a newline."""
    text = to_json(value, default=vars, indent=indent)
    # Escapes keep the value whole in a narrow encoding, on a terminal, and for line splitters.
    is_utf8 = codecs.lookup(stream.encoding).name == "utf-8"
    if not is_utf8 or printable(text) != text or "\u2028" in text or "\u2029" in text:
        text = _NOT_ASCII.sub(lambda run: json.dumps(run[0])[1:-1], text).replace("\x7f", "\\u007f")
    emit(stream, text + "\n")


def tell(stream: TextIO, message: str, hang: str = "") -> None:
    """Write a message for the user, with keys masked. A closed stream is no error.

    On a terminal the message is wrapped, and `hang` is the indent of a line's later rows.
    """
    lines = printable(redact(message)).split("\n")
    with suppress(OSError):
        width = os.get_terminal_size(stream.fileno()).columns if stream.isatty() else 0
        if width:
            wrapper = TextWrapper(
                width, subsequent_indent=hang, break_long_words=False, break_on_hyphens=False
            )
            lines = [wrapper.fill(line) for line in lines]
        emit(stream, "\n".join(lines) + "\n")


def describe_unexpected(error: Exception) -> str:
    """The message for an exception that is not an AgentError."""
    if "--debug" in sys.argv:
        return "".join(traceback.format_exception(error))
    if isinstance(error, OSError):
        cause = error.strerror or error
        return f"{cause}: {error.filename}." if error.filename else f"{cause}."
    return f"An unexpected {type(error).__name__}: {error}. Run again with --debug, and report it."


class _BlockingFile(io.FileIO):
    """A file whose writes wait for room, even if the parent has made it non-blocking."""

    def write(self, data: Any) -> int:
        while (written := super().write(data)) is None:
            wait_writable(self.fileno())
        return written


def _private_copy(descriptor: int) -> TextIO:
    file = io.BufferedWriter(_BlockingFile(os.dup(descriptor), "w"))
    return io.TextIOWrapper(file, sys.stderr.encoding, "replace", newline="")


def _redirect(target: int) -> None:
    os.dup2(target, 1)
    os.dup2(target, 2)
