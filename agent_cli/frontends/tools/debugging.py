"""Gives a plugin's author tracebacks and the debugger under `agent tools run`."""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from agent_cli.terminal.streams import Streams, emit
from agent_cli.tooling import tracebacks
from agent_cli.tooling.deadline import outer_deadlines_paused


@contextmanager
def debugging(streams: Streams) -> Iterator[None]:
    """Print each traceback, and let `breakpoint()` use the terminal, which tools otherwise lack."""
    import pdb

    class Handler(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            emit(streams.err, f"{record.getMessage()}\n")

    with ExitStack() as cleanup:

        def set_trace(*, header: str | None = None) -> None:
            cleanup.enter_context(outer_deadlines_paused())  # Nobody debugs against the clock.
            keyboard = streams.stdin if streams.keyboard is None else streams.keyboard
            typed = cleanup.enter_context(os.fdopen(keyboard, closefd=False, errors="replace"))
            debugger = pdb.Pdb(stdin=typed, stdout=streams.err, nosigint=True, readrc=False)
            if header:
                debugger.message(header)
            debugger.set_trace(sys._getframe(1))

        # The built-in `breakpoint` calls this too, unless PYTHONBREAKPOINT names another debugger.
        cleanup.callback(setattr, pdb, "set_trace", pdb.set_trace)
        pdb.set_trace = set_trace
        tracebacks.log.setLevel(logging.DEBUG)
        tracebacks.log.propagate = False
        tracebacks.log.handlers = [Handler()]
        yield
