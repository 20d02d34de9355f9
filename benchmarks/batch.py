"""The time and memory of a batch with --output: python -m benchmarks.batch"""

import argparse
import time

from benchmarks.measuring import Cost, measure, report, scratch_home
from tests.support.command import AGENT
from tests.support.endpoint import FakeEndpoint
from tests.support.replies import Raw, text

JOBS, SECONDS_A_REPLY = 16, 0.2
# A child's peak memory starts at its parent's, so the input is made and counted outside this one.
SCRIPT = """cd "$HOME"; rows=$1; shift
(echo id; seq "$rows") | "$@" --output out.jsonl && grep -c '"status": "done"' out.jsonl"""


def batch(rows: int, seconds_a_reply: float, runs: int = 1) -> list[Cost]:
    """A second run finds every row done."""
    with FakeEndpoint(checking=False) as endpoint, scratch_home() as env:
        endpoint.play(Raw([lambda: time.sleep(seconds_a_reply), *text("END").parts]))
        ask = [AGENT, "ask", "--model", "m", "--base-url", endpoint.url, "Label {id}"]
        flags = ["--each", "--input", "csv", "--jobs", str(JOBS)]
        argv = ["sh", "-c", SCRIPT, "sh", str(rows), *ask, *flags]
        return [measure(argv, env, f"{rows}\n") for _ in range(runs)]


def batch_output(_: argparse.Namespace) -> None:
    (timed,) = batch(1000, SECONDS_A_REPLY)
    report("--output on 1,000 rows / the ideal", timed.seconds, 1000 * SECONDS_A_REPLY / JOBS)
    small, large = (batch(rows, 0, runs=2) for rows in (10_000, 100_000))
    for name, few, many in zip(("--output", "resuming"), small, large, strict=True):
        report(f"{name}: memory at 100,000 rows / at 10,000", many.megabytes, few.megabytes, "MB")


if __name__ == "__main__":
    batch_output(argparse.ArgumentParser(description=__doc__).parse_args())
