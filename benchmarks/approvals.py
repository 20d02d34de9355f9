"""Times the lists of approvals and of runs beside many finished conversations.

python -m benchmarks.approvals [CONVERSATIONS]
"""

import subprocess
import sys
from functools import partial
from pathlib import Path

from benchmarks.measuring import alternating, measure, report, scratch_home
from tests.support.command import AGENT
from tests.support.endpoint import FakeEndpoint
from tests.support.replies import calls, text

WAITING_CALLS = 10


def fill(env: dict[str, str], finished: int) -> None:
    """Make that many copies of a real run with one call, and some calls that wait."""
    weather = ("get_weather", {"city": "Oslo"})
    with FakeEndpoint(checking=False) as endpoint:
        ask = [AGENT, "ask", "--no-stdin", "--model", "m", "--base-url", endpoint.url, "go"]
        endpoint.play(calls(weather), text("word " * 200))
        measure(ask, env, "word")
        (original,) = Path(env["HOME"], "conversations").glob("*.jsonl")
        content = original.read_bytes()
        original.unlink()
        for number in range(finished):
            original.with_stem(f"{number:08x}").write_bytes(content)
        endpoint.play(calls(weather))
        waiting = [*ask, "--ask", "get_weather", "--wait-for-approval"]
        for _ in range(WAITING_CALLS):
            subprocess.run(waiting, env=env, cwd=env["HOME"], capture_output=True, check=False)


def main() -> None:
    count = int(sys.argv[1]) if sys.argv[1:] else 10_000
    commands = {
        "approvals": (["approvals"], "get_weather"),
        "conversations --status waiting": (["conversations", "--status", "waiting"], "waiting"),
    }
    with scratch_home() as few, scratch_home() as many:
        fill(few, 0)
        fill(many, count)
        for name, (arguments, expected) in commands.items():
            run = partial(measure, [AGENT, *arguments], expected=expected)
            costs = alternating(7, {"few": partial(run, few), "many": partial(run, many)})
            what = f"{name}, beside {count:,} / none"
            report(what, costs["many"].seconds, costs["few"].seconds)


if __name__ == "__main__":
    main()
