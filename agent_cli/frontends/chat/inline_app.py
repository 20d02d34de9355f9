"""A prompt-toolkit application that stays under a growing scrollback."""

import os
from typing import Any, TextIO

from prompt_toolkit.application import Application
from prompt_toolkit.output.vt100 import Vt100_Output

# A terminal that knows these shows a frame only when it is whole; the others ignore them.
_BEGIN_FRAME, _END_FRAME = "\x1b[?2026h", "\x1b[?2026l"


class _Output(Vt100_Output):
    def erase_down(self) -> None:
        """From one cell further: at the top left corner, tmux would save the rows to history."""
        self.write_raw("\x1b[K\x1b[C\x1b[J\x1b[D")


class InlineApp(Application[None]):
    def __init__(self, terminal: TextIO, **options: Any) -> None:
        output = _Output.from_pty(terminal, os.getenv("TERM"))
        output.enable_cpr = False  # Nothing here depends on the cursor's row.
        super().__init__(output=output, erase_when_done=True, min_redraw_interval=0.01, **options)
        self.to_print = ""
        """Goes above the application, in the same frame in which that is drawn again."""
        self.before_render += self._begin_frame
        self.after_render += self._end_frame

    def _begin_frame(self, _: object) -> None:
        self.output.write_raw(_BEGIN_FRAME)
        # Left to itself, the application never gives back rows that it has once used.
        drawn, size = self.renderer.last_rendered_screen, self.output.get_size()
        needed = self.layout.container.preferred_height(size.columns, size.rows).preferred
        if self.to_print or (drawn and drawn.height > needed):
            self.renderer.erase()
            self.output.write_raw(self.to_print)
            self.to_print = ""

    def _end_frame(self, _: object) -> None:
        self.output.write_raw(_END_FRAME)
        self.output.flush()

    def _on_resize(self) -> None:
        """A narrower terminal rewraps our rows, so there are more of them to erase."""
        screen, columns = self.renderer.last_rendered_screen, self.output.get_size().columns
        if screen and not os.getenv("XTERM_VERSION"):  # xterm cuts rows off instead.
            cursor = screen.get_cursor_position(self.layout.current_window)
            rows = (screen.data_buffer[y] for y in range(cursor.y))
            ends = (
                max((x for x, cell in row.items() if cell.char != " "), default=0) for row in rows
            )
            self.output.cursor_up(sum(end // columns for end in [*ends, cursor.x]))
        super()._on_resize()
