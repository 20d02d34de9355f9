"""Reduces a program's output to the text that a terminal would be left showing.

A terminal emulator would wrap and pad every line to a fixed width, and takes seconds for each
megabyte. This follows only the codes that progress bars use, and drops the others.
"""

import re

SCREEN_ROWS = 50
MAX_COLUMNS = 10_000

_REDRAWS = re.compile(r"[\x1b\x08]|\r(?!\n)")
_CURSOR_CODE = re.compile(r"(\r|\x08|\x1b[78]|\x1b\[[\d;]{0,12}[A-HJKfsu])")
_OTHER_CODE = re.compile(
    r"\x1b\[(?![\d;]{0,12}[A-HJKfsu])[0-?]*[ -/]*[@-~]"  # Colors and modes.
    r"|\x1b[\]P_][^\x07\x1b\n]*(?:\x07|\x1b\\)"  # Titles, links and images.
    r"|\x1b[ -/]+[0-~]|\x1b[=>c]"  # Character sets, keypad modes and a reset.
)


def final_text(output: str) -> str:
    """The output without colors, and with only the last state of each line that was redrawn."""
    if not _REDRAWS.search(output):
        return output
    output = _OTHER_CODE.sub("", output).replace("\r\n", "\n")
    screen = _Screen()
    position = 0
    for code in _CURSOR_CODE.finditer(output):
        screen.write(output[position : code.start()])
        screen.obey(code[0])
        position = code.end()
    screen.write(output[position:])
    return "\n".join(screen.lines)


class _Screen:
    """Lines of any length, including those that have scrolled off, and a cursor."""

    def __init__(self) -> None:
        self.lines = [""]
        self._row = 0
        self._column = 0
        self._saved_cursor = (0, 0)

    def write(self, text: str) -> None:
        first, *following = text.split("\n")
        self._overwrite(first)
        for line in following:
            self._row += 1
            if self._row == len(self.lines):
                self.lines.append(line)
                self._column = len(line)
            else:
                self._column = 0
                self._overwrite(line)

    def obey(self, code: str) -> None:
        if self._column > MAX_COLUMNS:
            # Wrapping keeps each redraw from copying an ever longer line.
            self.write("\n")
        if code == "\r":
            self._column = 0
        elif code == "\b":
            self._column = max(0, self._column - 1)
        elif code[-1] in "7s":
            self._saved_cursor = (self._row, self._column)
        elif code[-1] in "8u":
            self._move_to(*self._saved_cursor)
        else:
            first, second, *_ = [*code[2:-1].split(";"), ""]
            if code[-1] in "JK":
                self._erase(code[-1], int(first or 0))
            else:
                self._move(code[-1], int(first or 0) or 1, int(second or 0) or 1)

    def _overwrite(self, text: str) -> None:
        if not text:
            return
        line = self.lines[self._row]
        end = self._column + len(text)
        self.lines[self._row] = line[: self._column].ljust(self._column) + text + line[end:]
        self._column = end

    def _top_row(self) -> int:
        return max(0, len(self.lines) - SCREEN_ROWS)

    def _move(self, command: str, first: int, second: int) -> None:
        match command:
            case "A":  # Up.
                self._move_to(self._row - first, self._column)
            case "B":  # Down.
                self._move_to(self._row + first, self._column)
            case "C":  # Right.
                self._move_to(self._row, self._column + first)
            case "D":  # Left.
                self._move_to(self._row, self._column - first)
            case "E":  # To the start of a later line.
                self._move_to(self._row + first, 0)
            case "F":  # To the start of an earlier line.
                self._move_to(self._row - first, 0)
            case "G":  # To a column.
                self._move_to(self._row, first - 1)
            case _:  # To a row and a column of the screen.
                self._move_to(self._top_row() + first - 1, second - 1)

    def _move_to(self, row: int, column: int) -> None:
        self.lines += [""] * (min(row + 1, SCREEN_ROWS) - len(self.lines))
        self._row = max(0, min(row, len(self.lines) - 1))
        # Programs move far right to find the screen's edge, which must not pad the line.
        self._column = max(0, min(column, len(self.lines[self._row]) + 80))

    def _erase(self, command: str, mode: int) -> None:
        """K erases in the line and J in the screen: after the cursor (0), before it (1) or all."""
        line = self.lines[self._row]
        if mode == 0:
            self.lines[self._row] = line[: self._column]
            if command == "J":
                del self.lines[self._row + 1 :]
        elif mode == 1:
            self.lines[self._row] = " " * self._column + line[self._column :]
        elif command == "K":
            self.lines[self._row] = ""
        elif mode == 2:
            self._row = self._top_row()
            self.lines[self._row :] = [""]
