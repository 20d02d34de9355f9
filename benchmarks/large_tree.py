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
from functools import partial
from pathlib import Path

from agent_cli.system.environment import Environment
from agent_cli.tooling.context import UNRESTRICTED, CallContext, calling
from benchmarks.measuring import Cost, alternating, report

FILES = 50_000
PATTERNS = {
    "a word in 50 files": "heron_rare",
    "a regular expression in 500": r"def \w+_seldom\(",
    "a word in every file": "import",
}


def write_tree(top: Path) -> None:
    """Source files of about 4 KB, 25 to a directory, beside an ignored build/ and a secret."""
    rng = random.Random(0)
    lines = [f"    value_{n} = compute(item, {rng.random()})\n" for n in range(1000)]
    subprocess.run(["git", "init", "-q", str(top)], check=True)
    (top / ".gitignore").write_text("build/\n*.log\n")
    (top / ".env").write_text("KEY=none\n")
    for number in range(FILES + 2000):
        file = top / ("src" if number < FILES else "build") / f"p{number // 1000}"
        file = file / f"m{number // 25}" / f"f{number}.py"
        file.parent.mkdir(parents=True, exist_ok=True)
        rare = "heron_rare = 1\n" * (number % 1000 == 0)
        seldom = "def run_seldom():\n" * (number % 100 == 0)
        file.write_text("".join(["import os\n", seldom, *rng.choices(lines, k=80), rare]))


def timed(job: Callable[[], object]) -> Cost:
    started, cpu_started = time.perf_counter(), sum(os.times()[:4])
    job()
    return Cost(time.perf_counter() - started, cpu_seconds=sum(os.times()[:4]) - cpu_started)


def report_times(description: str, search: Cost, ripgrep: Cost) -> None:
    """ripgrep searches a tree on every core, so the two ratios differ."""
    report(f"{description}, wall time", search.seconds, ripgrep.seconds)
    report(f"{description}, CPU time", search.cpu_seconds, max(ripgrep.cpu_seconds, 0.01))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    rounds = parser.parse_args().rounds
    sys.path.append(str(Path(__file__).parents[1] / "tools"))
    from search_files import search_files

    rg = shutil.which("rg")
    if not rg:
        raise SystemExit("Install ripgrep, which is the baseline.")

    with tempfile.TemporaryDirectory() as directory:
        top = Path(directory).resolve()
        write_tree(top)
        os.sync()
        context = CallContext(environment=Environment(top, os.environ), restrictions=UNRESTRICTED)
        for description, pattern in PATTERNS.items():
            argv = [rg, "--no-config", "--ignore-case", "--line-number", pattern, "."]
            ripgrep = partial(subprocess.run, argv, cwd=top, capture_output=True, check=True)
            search = partial(search_files, pattern)
            with calling(context):
                if search().value["total"] != ripgrep().stdout.count(b"\n"):
                    raise SystemExit(f"search_files and ripgrep disagree on {pattern}")
                jobs = {"search": partial(timed, search), "rg": partial(timed, ripgrep)}
                costs = alternating(rounds, jobs)
            report_times(description, costs["search"], costs["rg"])


if __name__ == "__main__":
    main()
