"""Times search_files against ripgrep on a log of 1 GB: python -m benchmarks.large_log"""

import argparse
import os
import random
import resource
import shutil
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from agent_cli.system.environment import Environment
from agent_cli.tooling.context import UNRESTRICTED, CallContext, calling
from benchmarks.large_tree import report_times, timed
from benchmarks.measuring import alternating

PATTERNS = {
    "a word in one line of 10,000": "heron",
    "a regular expression in one of 100": r"ERROR .* took \d{3} ms",
    "a word in every line": "request",
}


def write_log(file: Path, megabytes: int) -> None:
    rng = random.Random(0)
    lines = [
        f"2026-03-19T09:{n // 600:02}:{n // 10 % 60:02} {'INFO' if n % 100 else 'ERROR'} request "
        f"{rng.getrandbits(128):032x} to /api/{'orders' if n else 'heron'} took "
        f"{rng.randrange(100, 999)} ms\n"
        for n in range(10_000)
    ]
    block = "".join(lines).encode()
    with file.open("wb") as log:
        while log.tell() < megabytes * 10**6:
            log.write(block)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--megabytes", type=int, default=1000)
    options = parser.parse_args()
    sys.path.append(str(Path(__file__).parents[1] / "tools"))
    from search_files import search_files

    rg = shutil.which("rg")
    if not rg:
        raise SystemExit("Install ripgrep, which is the baseline.")

    with tempfile.TemporaryDirectory() as directory:
        top = Path(directory).resolve()
        write_log(top / "app.log", options.megabytes)
        context = CallContext(environment=Environment(top, os.environ), restrictions=UNRESTRICTED)
        for description, pattern in PATTERNS.items():
            argv = [rg, "--no-config", "--ignore-case", "--count", pattern, "app.log"]
            ripgrep = partial(subprocess.run, argv, cwd=top, capture_output=True, check=True)
            search = partial(search_files, pattern, "app.log")
            with calling(context):
                if search().value["total"] != int(ripgrep().stdout):
                    raise SystemExit(f"search_files and ripgrep disagree on {pattern}")
                jobs = {"search": partial(timed, search), "rg": partial(timed, ripgrep)}
                costs = alternating(options.rounds, jobs)
            report_times(description, costs["search"], costs["rg"])
    print(f"Peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024} MB")


if __name__ == "__main__":
    main()
