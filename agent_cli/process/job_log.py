"""The file of a job's output: bounded in size, without keys, and as a terminal would show it."""

import codecs
import os
from pathlib import Path

from agent_cli.process.terminal_output import final_text
from agent_cli.util.secrets import redact

MAX_BYTES = 5_000_000
_KEPT_HEAD_BYTES = 100_000
_KEPT_TAIL_BYTES = 1_000_000
_CUT = b"\n[Earlier output was cut here.]\n"
_TAIL_CHARACTERS = 8_000
_MAX_UNFINISHED_CHARACTERS = 64_000
_SHORTEST_HELD_WORD = 8


class JobLog:
    """Writes output as it comes. Once the file is full, its middle is cut out."""

    def __init__(self, path: Path) -> None:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        path.touch(0o600, exist_ok=False)
        self.tail = ""
        """The end of the output, without a line that is still being written."""
        self.error: str | None = None
        """Why some output could not be written."""
        self._file = path.open("r+b", buffering=0)
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._finished_bytes = 0
        self._unfinished = ""

    def add(self, data: bytes) -> None:
        text = redact(self._unfinished + self._decoder.decode(data))
        end = text.rfind("\n") + 1
        if len(text) - end > _MAX_UNFINISHED_CHARACTERS:
            end = len(text) - _TAIL_CHARACTERS
        self._unfinished = text[end:]
        self._write(text[:end], _without_long_last_word(_clean(self._unfinished)))

    def close(self) -> None:
        with self._file:
            self._write(self._unfinished + self._decoder.decode(b"", final=True), "")

    def _write(self, finished: str, provisional: str) -> None:
        """Append `finished`, and after it `provisional`, which the next write replaces."""
        finished = _clean(finished)
        self.tail = (self.tail + finished)[-_TAIL_CHARACTERS:]
        try:
            if self._finished_bytes + len(finished.encode() + provisional.encode()) > MAX_BYTES:
                self._cut_middle()
            self._file.seek(self._finished_bytes)
            self._finished_bytes += self._file.write(finished.encode())
            self._file.write(provisional.encode())
            self._file.truncate()
        except OSError as error:  # A full disk must not end the job, or block it on its pipe.
            self.error = error.strerror

    def _cut_middle(self) -> None:
        """Shorten the file in place, so that the hard links of a fork go on showing it."""
        descriptor = self._file.fileno()
        head = os.pread(descriptor, _KEPT_HEAD_BYTES, 0).partition(_CUT)[0]
        tail = os.pread(descriptor, _KEPT_TAIL_BYTES, self._finished_bytes - _KEPT_TAIL_BYTES)
        # A cut may fall inside a character.
        kept = (head + _CUT + tail).decode(errors="ignore").encode()
        self._finished_bytes = os.pwrite(descriptor, kept, 0)


def _clean(text: str) -> str:
    return redact(final_text(text))


def _without_long_last_word(line: str) -> str:
    """The last word of an unfinished line may be the first half of a key."""
    word = line.rpartition(" ")[2]
    return line.removesuffix(word) if len(word) >= _SHORTEST_HELD_WORD else line
