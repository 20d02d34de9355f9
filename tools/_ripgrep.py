"""Has the system's ripgrep, where there is one, count the matches in a large tree."""

import os
import re
import shutil
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

from _paths import roots
from _reading import Deadline
from _tree import NOT_ENTERED


def program() -> str | None:
    """Never one that a project could have brought along, or that a tool could have written."""
    for directory in filter(os.path.isabs, os.get_exec_path()):
        if found := shutil.which("rg", path=directory):
            places = Path(directory).resolve(), Path(found).resolve()
            if not any(place.is_relative_to(root) for place in places for root in roots()):
                return found
    return None


def counts(rg: str, pattern: str, top: Path, glob: str, deadline: Deadline) -> dict[str, int]:
    """Matching lines by file, zeros too. Whatever it leaves out, for any reason, is not known."""
    flags = ["--no-config", "--count", "--null", "--no-messages"]
    flags += ["--hidden", "--no-ignore-dot", "--no-require-git"]
    flags += [f"--glob=!{name}/" for name in NOT_ENTERED]
    flags += [f"--iglob=*{suffix}" for suffix in re.findall(r"^[^!]*(\.\w+)$", glob)]

    def run(*arguments: str) -> dict[str, int]:
        argv = [rg, *flags, *arguments, str(top)]
        # A pipe for the output would wake this process for every file.
        with tempfile.TemporaryFile() as output:
            with suppress(OSError, ValueError, subprocess.TimeoutExpired):
                subprocess.run(
                    argv, input=b"", stdout=output, stderr=subprocess.PIPE, timeout=deadline.left()
                )
            output.seek(0)
            fields = re.split(r"\0(\d+)\r?\n", os.fsdecode(output.read()))
        return dict(zip(fields[::2], map(int, fields[1::2]), strict=False))

    found = run("--include-zero", "--ignore-case", "--crlf", "--encoding=utf-8", "-e", pattern)
    # To ripgrep a lone carriage return ends no line, so an anchor would miss it.
    for name in run("-e", r"\r.") if re.search(r"(?<![\[\\])[$^]", pattern) else ():
        found.pop(name, None)
    return found
