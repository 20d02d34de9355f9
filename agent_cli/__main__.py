"""The process: a quick start, an honest exit code and a quick end."""

import atexit
import gc
import os
import sys
from contextlib import suppress


def main() -> None:
    # Imports make many objects and no garbage. `frontends.running` turns the collector back on.
    gc.disable()
    _open_closed_streams()
    try:
        from agent_cli.cli import deferred_imports
        from agent_cli.cli.main import run

        deferred_imports.install()
        code = run()
    except KeyboardInterrupt:
        code = 130
    # Tearing the interpreter down costs a tenth of a second, and would wait for a stuck tool.
    atexit._run_exitfuncs()
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, ValueError):
            stream.flush()
    os._exit(code)


def _open_closed_streams() -> None:
    """Otherwise the next file opened would take the free descriptor, and our output."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, os.fdopen(os.open(os.devnull, os.O_RDWR), mode, closefd=False))


if __name__ == "__main__":
    main()
