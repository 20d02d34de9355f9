"""What two MCP servers cost a question that uses neither: python -m benchmarks.idle_servers"""

import argparse
from functools import partial
from pathlib import Path

from benchmarks.measuring import Cost, alternating, measure, report, scratch_home
from tests.support.command import AGENT
from tests.support.endpoint import FakeEndpoint
from tests.support.replies import text

SERVERS = Path(__file__).absolute().parents[1] / ".venv" / "test-servers"
CONFIG = f"""
[mcp]
time = "{SERVERS}/python/bin/mcp-server-time"
all = "{SERVERS}/node/node_modules/.bin/mcp-server-everything"
"""


def ask(env: dict[str, str]) -> Cost:
    with FakeEndpoint(checking=False) as endpoint:
        endpoint.play(text("END"))
        return measure([AGENT, "ask", "--model", "m", "--base-url", endpoint.url, "go"], env, "END")


def idle_servers(options: argparse.Namespace) -> None:
    if not SERVERS.exists():
        print("idle_servers needs scripts/install-test-servers")
        return
    with scratch_home() as without, scratch_home() as configured:
        Path(configured["HOME"], "config.toml").write_text(CONFIG)
        # A server that failed to start would cost little too.
        for source in ("mcp.time", "mcp.all"):
            measure([AGENT, "tools", "list"], configured, source)
        jobs = {"two": partial(ask, configured), "none": partial(ask, without)}
        costs = alternating(options.rounds, jobs)
    report("ask with two unused MCP servers / none", costs["two"].seconds, costs["none"].seconds)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=15)
    idle_servers(parser.parse_args())
