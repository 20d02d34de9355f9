"""Shows a plugin's author where an exception came from, without the frames of this program."""

import logging
import sysconfig
from pathlib import Path
from traceback import FrameSummary, StackSummary, TracebackException, extract_tb

from agent_cli.util.secrets import redact

log = logging.getLogger("agent_cli.tools")
"""Gets each traceback, at the level DEBUG."""
_PACKAGE = Path(__file__).parent.parent
_LIBRARY_DIRECTORIES = frozenset({"site-packages", "dist-packages"})


def location_of(error: BaseException) -> str:
    """The innermost line of the plugin's own code, such as `/x/rates.py:12, in convert`."""
    frames = _from_the_plugin_on(extract_tb(error.__traceback__))
    own = [frame for frame in frames if not _is_in_a_library(frame)] or frames[:1]
    return f"{own[-1].filename}:{own[-1].lineno}, in {own[-1].name}" if own else ""


def log_traceback(error: BaseException) -> None:
    if not log.isEnabledFor(logging.DEBUG):
        return
    report = TracebackException.from_exception(error)
    waiting = [report]
    while waiting:
        each = waiting.pop()
        # With no frame of a plugin's, the fault is ours, and a report of it needs them all.
        # But a plugin with a syntax error has not begun to run, and the error gives its line.
        otherwise = [] if each is report and isinstance(error, SyntaxError) else each.stack
        each.stack = StackSummary.from_list(_from_the_plugin_on(each.stack) or otherwise)
        waiting += filter(None, [each.__cause__, each.__context__, *(each.exceptions or ())])
    log.debug("%s", redact("".join(report.format()).rstrip()))


def _from_the_plugin_on(frames: list[FrameSummary]) -> list[FrameSummary]:
    """Without our frames, and without those of the standard library that lead to the plugin."""
    kept = [frame for frame in frames if not Path(frame.filename).is_relative_to(_PACKAGE)]
    while kept and _is_standard(kept[0]):
        kept.pop(0)
    return kept


def _is_standard(frame: FrameSummary) -> bool:
    path = Path(frame.filename)
    is_below = path.is_relative_to(sysconfig.get_path("stdlib"))
    return frame.filename.startswith("<frozen") or (is_below and not _is_installed(path))


def _is_installed(path: Path) -> bool:
    return not _LIBRARY_DIRECTORIES.isdisjoint(path.parts)


def _is_in_a_library(frame: FrameSummary) -> bool:
    return _is_standard(frame) or _is_installed(Path(frame.filename))
