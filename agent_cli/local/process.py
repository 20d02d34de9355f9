"""Child processes that end with this program, however it ends."""

import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

# The shell leaves a watcher on its standard input, then becomes the command. A line wakes the
# watcher, and so does the end of input that follows even a `kill -9` of this program. It then
# kills its process group: the command and all that the command started.
_TETHER = """
exec 3<&0
(read -r line <&3; kill -s KILL 0) &
exec "$@" </dev/null 3<&-
"""
_LARGEST_LOG = 1_000_000


@contextmanager
def tethered(
    command: Sequence[str], environment: Mapping[str, str], log: Path
) -> Iterator[subprocess.Popen[bytes]]:
    log.parent.mkdir(parents=True, exist_ok=True)
    # Appending lets several programs share the log.
    with log.open("ab") as output:
        if output.tell() > _LARGEST_LOG:
            output.truncate(0)
        process = subprocess.Popen(
            ["/bin/sh", "-c", _TETHER, "sh", *command],
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            env=environment,
            # A group of its own for the watcher to kill, out of reach of the terminal's Ctrl-C.
            start_new_session=True,
        )
    try:
        yield process
    finally:
        process.communicate(b"stop\n")
