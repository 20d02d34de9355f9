"""Measures document search: building the index, and a later search with its check for changes.

Each search is the first call of the tool in a new process. The documents are generated, with about
800 words each, whose frequencies follow Zipf's law. Exits with 1 if a target is missed.
"""

import argparse
import asyncio
import gc
import json
import os
import random
import resource
import string
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from itertools import accumulate
from pathlib import Path

from agent_cli.sources.docs import open_source
from agent_cli.system.environment import Environment
from agent_cli.tooling.context import UNRESTRICTED, CallContext, calling
from agent_cli.tooling.source import SourceConfig
from benchmarks.measuring import Cost, alternating, report, scratch_home
from tests.toolbox.samples import pdf, word_document

MAX_SHARE_OF_INDEXING = 1 / 20
GROWTH = 10
FILES_PER_DIRECTORY = 100
MIX = "md,md,md,md,md,md,md,md,txt,txt,txt,txt,html,html,html,pdf,pdf,pdf,pdf,docx"

FACT = "Ferry tickets are refunded by Ottoline."
LONG_AGO = (1_600_000_000, 1_600_000_000)
"""A file that has just been written is read again by the next search."""


@cache
def vocabulary() -> list[str]:
    """Made-up words, from the most frequent to the least."""
    generator = random.Random(0)
    lengths = (generator.randint(3, 9) for _ in range(30_000))
    return ["".join(generator.choices(string.ascii_lowercase, k=length)) for length in lengths]


FORMATS: dict[str, Callable[[list[str]], bytes]] = {
    "txt": lambda paragraphs: "\n\n".join(paragraphs).encode(),
    "md": lambda paragraphs: ("# Notes\n\n" + "\n\n".join(paragraphs)).encode(),
    "html": lambda paragraphs: "\n".join(f"<p>{each}</p>" for each in paragraphs).encode(),
    "pdf": lambda paragraphs: pdf("\n".join(paragraphs[:5]), "\n".join(paragraphs[5:])),
    "docx": lambda paragraphs: word_document(*paragraphs),
}


def write_documents(directory: Path, count: int, formats: list[str]) -> None:
    """The document in the middle has the fact."""
    generator = random.Random(1)
    weights = list(accumulate(1 / rank for rank in range(1, len(vocabulary()) + 1)))

    def line() -> str:
        return " ".join(generator.choices(vocabulary(), cum_weights=weights, k=10))

    for number in range(count):
        paragraphs = ["\n".join(line() for _ in range(8)) for _ in range(10)]
        if number == count // 2:
            paragraphs.append(FACT)
        suffix = formats[number % len(formats)]
        path = directory / f"part{number // FILES_PER_DIRECTORY}" / f"document{number}.{suffix}"
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(FORMATS[suffix](paragraphs))
        os.utime(path, LONG_AGO)


async def search_here(directory: str, query: str) -> Cost:
    environment = Environment.of_process()
    config = SourceConfig("docs", "all", directory, environment.cwd, environment)
    async with open_source(config) as source:
        gc.freeze()  # As the command does once it has started.
        started = time.perf_counter()
        cpu_started = time.process_time()
        with calling(CallContext(environment=environment, restrictions=UNRESTRICTED)):
            result = (await source.tools[0](query=query)).value
        seconds = time.perf_counter() - started
        cpu_seconds = time.process_time() - cpu_started
    if FACT not in result["passages"][0]["text"] or "unreadable" in result:
        raise SystemExit(f"The search went wrong: {result}")
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024  # Linux counts in KiB.
    return Cost(seconds, megabytes, cpu_seconds)


def run_self(*arguments: str, env: dict[str, str] | None = None) -> str:
    """A child's peak memory starts at its parent's, so the parent does none of the work."""
    argv = [sys.executable, "-m", "benchmarks.documents", *arguments]
    return subprocess.run(argv, env=env, stdout=subprocess.PIPE, text=True, check=True).stdout


def measure(count: int, formats: str, rounds: int) -> tuple[Cost, Cost]:
    """The cost of the first search, which builds the index, and the median of later ones."""
    # Beside the rare words, one is in about half of the passages and one in about a tenth.
    query = f"ferry tickets refund {vocabulary()[15]} {vocabulary()[100]}"
    with tempfile.TemporaryDirectory() as directory, scratch_home() as env:
        run_self("--write", directory, "--documents", str(count), "--formats", formats)

        def search() -> Cost:
            return Cost(**json.loads(run_self("--search", directory, query, env=env)))

        before = os.times()
        first = search()
        # Documents are parsed in other processes, whose time only their ancestors see.
        first = replace(first, cpu_seconds=sum(os.times()[2:4]) - sum(before[2:4]))
        later = alternating(rounds, {"later": search})["later"]
        size = sum(path.stat().st_size for path in Path(env["HOME"]).rglob("*.sqlite"))
    print(f"{count:,} documents, with an index of {size / 1e6:,.0f} MB")
    for name, cost in (("indexing", first), ("a later search", later)):
        times = f"{cost.seconds:.3f} s, {cost.cpu_seconds:.3f} s of CPU"
        print(f"  {name}: {times}, {cost.megabytes:.0f} MB", flush=True)
    return first, later


def compare(count: int, formats: str, rounds: int) -> bool:
    """Print the ratios, and say whether they meet the targets. CPU time decides, not wall time."""
    first, later = measure(count, formats, rounds)
    large_first, large_later = measure(count * GROWTH, formats, rounds)
    report("indexing / a later search, wall time", first.seconds, later.seconds)
    report("indexing / a later search, CPU time", first.cpu_seconds, later.cpu_seconds)
    met = later.cpu_seconds < first.cpu_seconds * MAX_SHARE_OF_INDEXING
    for name, small, large in (("indexing", first, large_first), ("search", later, large_later)):
        what = f"{name} at {GROWTH} times the size"
        report(f"{what}, wall time", large.seconds, small.seconds)
        report(f"{what}, CPU time", large.cpu_seconds, small.cpu_seconds)
        report(f"{what}, memory", large.megabytes, small.megabytes, "MB")
        met &= large.cpu_seconds <= small.cpu_seconds * GROWTH
        met &= large.megabytes <= small.megabytes * GROWTH
    return met


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.documents", description=__doc__)
    parser.add_argument("--documents", type=int, default=5000)
    parser.add_argument("--formats", default=MIX, help="suffixes that are used in turn")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--write", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("--search", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.write:
        write_documents(options.write, options.documents, options.formats.split(","))
    elif options.search:
        print(json.dumps(vars(asyncio.run(search_here(*options.search)))))
    elif not compare(options.documents, options.formats, options.rounds):
        raise SystemExit("A target was missed.")


if __name__ == "__main__":
    main()
