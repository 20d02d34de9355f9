"""Times search_files against ripgrep on a tree of 50,000 files: python -m benchmarks.large_tree"""

import argparse
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import chdir
from functools import partial
from pathlib import Path
from unittest.mock import patch

from benchmarks.measuring import Cost, alternating, report

FILES = 50_000
PATTERNS = {
    "a word in 50 files": "heron_rare",
    "a regular expression in 500": r"def \w+_seldom\(",
    "a word in every file": "import",
}


def plant(top: Path) -> None:
    """Source files of about 4 KB, 25 to a directory, beside an ignored build/ and a secret."""
    chance = random.Random(0)
    lines = [f"    value_{n} = compute(item, {chance.random()})\n" for n in range(1000)]
    (top / ".git").mkdir()
    (top / ".gitignore").write_text("build/\n*.log\n")
    (top / ".env").write_text("KEY=none\n")
    for number in range(FILES + 2000):
        file = top / ("src" if number < FILES else "build") / f"p{number // 1000}"
        file = file / f"m{number // 25}" / f"f{number}.py"
        file.parent.mkdir(parents=True, exist_ok=True)
        rare = "heron_rare = 1\n" * (number % 1000 == 0)
        seldom = "def run_seldom():\n" * (number % 100 == 0)
        file.write_text("".join(["import os\n", seldom, *chance.choices(lines, k=80), rare]))


def timed(job: Callable[[], object]) -> Cost:
    started = time.perf_counter()
    job()
    return Cost(time.perf_counter() - started)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    rounds = parser.parse_args().rounds
    sys.path.append(str(Path(__file__).parents[1] / "tools"))
    from search_files import search_files

    if not (rg := shutil.which("rg")):
        raise SystemExit("Install ripgrep, which is the measure.")

    def search(pattern: str, path: str) -> object:
        with patch.dict(os.environ, PATH=path):
            return search_files(pattern)["total"]

    with tempfile.TemporaryDirectory() as top, chdir(top):
        plant(Path(top))
        os.sync()
        for what, pattern in PATTERNS.items():
            argv = [rg, "--no-config", "--ignore-case", "--line-number", pattern, "."]
            ripgrep = partial(subprocess.run, argv, capture_output=True, check=True)
            ways = {
                "with rg (goal: 2)": partial(search, pattern, os.environ["PATH"]),
                "without rg": partial(search, pattern, ""),
            }
            if {way() for way in ways.values()} != {ripgrep().stdout.count(b"\n")}:
                raise SystemExit(f"search_files and ripgrep disagree on {pattern}")
            jobs = {name: partial(timed, job) for name, job in {**ways, "rg": ripgrep}.items()}
            costs = alternating(rounds, jobs)
            for way in ways:
                report(f"{what}, {way}", costs[way].seconds, costs["rg"].seconds)


main()
