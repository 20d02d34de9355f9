"""Measures speed and memory as ratios. docs/performance.md explains each line."""

import argparse
import compileall
import json
import os
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmarks.measuring import Cost, alternating, measure, report, scratch_home
from tests.support.command import AGENT
from tests.support.endpoint import FakeEndpoint
from tests.support.replies import Raw, calls, delta, ending, text
from tests.support.terminal import Terminal

HERE = Path(__file__).parent
PLAIN_LOOP = [sys.executable, str(HERE / "plain_loop.py")]


def steps(count: int) -> list[Raw]:
    weather = (calls(("get_weather", {"city": f"c{n}"}), ids=f"s{n}") for n in range(count))
    return [*weather, text("END")]


def ask(script: list[Raw], client: list[str] | None, *flags: str, stdin: str = "") -> Cost:
    """`client` takes a base URL and a prompt. None is agent."""
    with FakeEndpoint(checking=False) as endpoint, scratch_home() as env:
        endpoint.play(*script)
        ours = [AGENT, "ask", "--max-steps", "500", "--model", "m", *flags, "--base-url"]
        return measure([*(client or ours), endpoint.url, "go"], env, "END", stdin)


def workloads(options: argparse.Namespace) -> None:
    peers = {name: [command] for name, command in (peer.split("=", 1) for peer in options.peer)}
    others = {"the plain loop": PLAIN_LOOP, **peers}
    long_answer = Raw([*[delta(content="word ") * 100] * 500, delta(content="END"), ending()])
    scripts = {"one call": steps(1), "40 steps": steps(40), "50,000 chunks": [long_answer]}
    for workload, script in scripts.items():
        clients = {"agent": None, **others}
        costs = alternating(
            options.rounds, {n: partial(ask, script, c) for n, c in clients.items()}
        )
        for name in others:
            report(f"{workload}: agent / {name}", costs["agent"].seconds, costs[name].seconds)


def per_step(count: int) -> Cost:
    """Timed at the endpoint, from the first request to the last, which leaves start-up out."""
    arrivals: list[float] = []

    def clocked(reply: Raw) -> Raw:
        return Raw([lambda: arrivals.append(time.perf_counter()), *reply.parts])

    cost = ask(list(map(clocked, steps(count))), None)
    return Cost((arrivals[-1] - arrivals[0]) / count, cost.megabytes)


def long_runs(options: argparse.Namespace) -> None:
    jobs = {str(count): partial(per_step, count) for count in (40, 400)}
    costs = alternating(options.rounds, jobs | {"plain": partial(ask, steps(400), PLAIN_LOOP)})
    report(
        "a step of 400 / a step of 40", *(costs[n].seconds * 1000 for n in ("400", "40")), unit="ms"
    )
    memory = costs["400"].megabytes, costs["plain"].megabytes
    report("memory at 400 steps: agent / the plain loop", *memory, "MB")


def first_prompt(env: dict[str, str]) -> Cost:
    with FakeEndpoint() as endpoint:
        started = time.perf_counter()
        argv = [AGENT, "chat", "--base-url", endpoint.url, "--model", "m"]
        with Terminal(argv, env, env["HOME"]) as terminal:
            return Cost(terminal.time_of(b">") - started)


def start_up(options: argparse.Namespace) -> None:
    completing = {"_AGENT_COMPLETE": "complete_bash", "COMP_CWORD": "3"}
    completing["COMP_WORDS"] = "agent\nask\n--provider\nr"
    with scratch_home() as env:
        jobs: dict[str, Callable[[], Cost]] = {
            "import": partial(measure, [sys.executable, "-c", "import openai; print()"], env, ""),
            "--help": partial(measure, [AGENT, "--help"], env, "Usage"),
            "completion": partial(measure, [AGENT], env | completing, "runware"),
            "the first prompt": partial(first_prompt, env),
        }
        costs = alternating(options.rounds, jobs)
    for name in list(jobs)[1:]:
        report(f"{name} / import openai", costs[name].seconds, costs["import"].seconds)


def listing(options: argparse.Namespace) -> None:
    header = {"format": "agent-conversation", "version": 1, "title": "A title"}
    lines = [header, *[{"type": "user", "text": "word " * 200}] * 20]
    with scratch_home() as empty, scratch_home() as full:
        (folder := Path(full["HOME"], "conversations")).mkdir()
        for number in range(1000):
            (folder / f"{number:08x}.jsonl").write_text("\n".join(map(json.dumps, lines)) + "\n")
        run = partial(measure, [AGENT, "conversations"])
        jobs = {"none": partial(run, empty, "No"), "many": partial(run, full, "A title")}
        costs = alternating(options.rounds, jobs)
    report("listing 1,000 conversations / none", costs["many"].seconds, costs["none"].seconds)


def mcp_servers(options: argparse.Namespace) -> None:
    if not (servers := HERE.parent / ".venv" / "test-servers").exists():
        print("mcp_servers needs scripts/install-test-servers")
        return
    entries = {
        "time": f'time = "{servers}/python/bin/mcp-server-time"',
        "everything": f'all = "{servers}/node/node_modules/.bin/mcp-server-everything"',
    }

    def start(*names: str) -> Cost:
        with scratch_home() as env:
            config = "\n".join(["[mcp]", *(entries[name] for name in names)])
            Path(env["HOME"], "config.toml").write_text(config)
            return measure(
                [AGENT, "tools", "list"], env, "mcp.time" if "time" in names else "mcp.all"
            )

    jobs = {name: partial(start, name) for name in entries} | {"both": partial(start, *entries)}
    *alone, both = (cost.seconds for cost in alternating(options.rounds, jobs).values())
    report("tools list with two MCP servers / the slower one", both, max(alone))


def batches(_: argparse.Namespace) -> None:
    slow = Raw([lambda: time.sleep(0.2), *text("END").parts])
    small, large = (
        ask([slow], None, "--each", "--jobs", "16", stdin="line\n" * count)
        for count in (1000, 10_000)
    )
    report("--each on 1,000 lines / the ideal", small.seconds, 1000 * 0.2 / 16)
    report("--each memory at 10,000 lines / at 1,000", large.megabytes, small.megabytes, "MB")


def rendering(options: argparse.Namespace) -> None:
    from agent_cli.events import Text
    from agent_cli.frontends.render.transcript import Transcript

    def render(source: str) -> Cost:
        with Path(os.devnull).open("w") as nowhere:
            transcript, started = Transcript(nowhere), time.perf_counter()
            for start in range(0, len(source), 40):  # One frame for each piece.
                transcript.show(Text(text=source[start : start + 40]))
                transcript.take()
                transcript.unfinished(24)
            return Cost(time.perf_counter() - started)

    mixed = "## Part\n\nA **bold** word.\n\n- one\n- two\n\n|a|b|\n|-|-|\n|1|2|\n\n```\nls\n```\n\n"
    shapes = {
        "mixed Markdown": ("", mixed),
        "one paragraph": ("", "and so it goes on "),
        "one code block": ("```python\n", "def f(x):\n    return x + 1\n"),
    }
    for name, (opening, unit) in shapes.items():
        jobs = {
            str(n): partial(render, opening + unit * (n // len(unit))) for n in (10_000, 100_000)
        }
        short, long = alternating(min(options.rounds, 3), jobs).values()
        report(f"rendering {name}, 100 KB / 10 KB", long.seconds, short.seconds)


# Rendering comes last: a child's peak memory starts at this process's, which Rich would raise.
GROUPS = {
    g.__name__: g
    for g in (long_runs, batches, workloads, start_up, listing, mcp_servers, rendering)
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("groups", nargs="*", help=f"any of {', '.join(GROUPS)}; all by default")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--peer", action="append", default=[], metavar="NAME=COMMAND")
    options = parser.parse_args()
    if unknown := set(options.groups) - set(GROUPS):
        parser.error(f"no group is named {', '.join(unknown)}")
    compileall.compile_dir(HERE.parent / "agent_cli", quiet=1)
    for name, group in GROUPS.items():
        if name in options.groups or not options.groups:
            group(options)


main()
