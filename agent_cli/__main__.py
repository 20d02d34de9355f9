"""The process: a quick start, an honest exit code and a quick end."""

import atexit
import gc
import os
import sys
from contextlib import suppress


def main() -> None:
    # Imports make many objects and no garbage. `cli.running` turns the collector back on.
    gc.disable()
    # A standard descriptor that was closed would be taken by the next file opened.
    while (spare := os.open(os.devnull, os.O_RDWR)) <= 2:
        pass
    os.close(spare)
    from agent_cli.cli import deferred_imports
    from agent_cli.cli.main import run

    deferred_imports.install()
    code = run()
    # Tearing the interpreter down costs a tenth of a second, and would wait for a stuck tool.
    atexit._run_exitfuncs()
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, ValueError, AttributeError):
            stream.flush()
    os._exit(code)


if __name__ == "__main__":
    main()
