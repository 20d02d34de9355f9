"""The entry point of the `agent` command. It keeps the start and the exit quick."""

import atexit
import gc
import os
import sys
import threading
from contextlib import suppress

_SECONDS_FOR_THREADS = 0.5


def main() -> None:
    # Imports make many objects and no garbage. `system.signals` turns the collector back on.
    gc.disable()
    _open_closed_streams()
    # A plugin may start programs by itself. They inherit this, and `os.environ` does not show it.
    os.putenv("AGENT_CLI_IN_TOOL", "1")
    code = 1

    # Tearing the interpreter down costs a tenth of a second. This runs last of the exit handlers.
    @atexit.register
    def exit_now() -> None:
        for stream in (sys.stdout, sys.stderr):
            with suppress(OSError, ValueError):
                stream.flush()
        os._exit(code)

    try:
        from agent_cli.util import option_names

        option_names.use_flags()
        from agent_cli.cli import deferred_imports
        from agent_cli.cli.main import run

        deferred_imports.install()
        code = run()
    except KeyboardInterrupt:
        code = 130
    # Python waits for threads before it runs those handlers, and a tool's may never end.
    timer = threading.Timer(_SECONDS_FOR_THREADS, exit_now)
    timer.daemon = True
    timer.start()
    atexit.register(timer.cancel)


def _open_closed_streams() -> None:
    """Point a closed standard stream at /dev/null, so that no file takes its descriptor."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, os.fdopen(os.open(os.devnull, os.O_RDWR), mode, closefd=False))


if __name__ == "__main__":
    main()
