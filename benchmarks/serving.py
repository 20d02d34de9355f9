"""The time and memory of `agent serve http` under load: python -m benchmarks.serving"""

import argparse
import json
import re
import resource
import subprocess
import sys
import threading
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path

from benchmarks.measuring import report, scratch_home
from tests.support.command import AGENT
from tests.support.endpoint import FakeEndpoint
from tests.support.replies import Raw, calls, text

CONVERSATIONS = 200
SECONDS_A_REPLY = 2
REQUESTS = 10_000
WARM_UP_REQUESTS = 1000
CLIENTS = 4
KEY = "a-key-for-the-benchmark"
BODY = json.dumps({"model": "default", "messages": [{"role": "user", "content": "Weather?"}]})


class OneCallEndpoint(FakeEndpoint):
    """Asks for one tool call in each conversation, and then answers."""

    request_queue_size = 2 * CONVERSATIONS

    def __init__(self, seconds_a_reply: float) -> None:
        super().__init__(checking=False)
        self._seconds = seconds_a_reply

    def reply_to(self, path: str, data: bytes, headers: object) -> Raw:
        time.sleep(self._seconds)
        return text("END") if b"celsius" in data else calls(("get_weather", {"city": "Oslo"}))


@dataclass(frozen=True)
class Server:
    pid: int
    port: int

    def ask(self, _: object = None) -> None:
        with closing(HTTPConnection("127.0.0.1", self.port, timeout=60)) as connection:
            headers = {"Authorization": f"Bearer {KEY}"}
            connection.request("POST", "/v1/chat/completions", BODY, headers)
            answer = connection.getresponse().read()
        if b'"END"' not in answer:
            raise SystemExit(f"A request failed: {answer!r}")

    def seconds_for(self, requests: int, clients: int) -> float:
        started = time.perf_counter()
        with ThreadPoolExecutor(clients) as threads:
            list(threads.map(self.ask, range(requests)))
        return time.perf_counter() - started

    def megabytes(self) -> float:
        pages = Path(f"/proc/{self.pid}/statm").read_text().split()[1]
        return int(pages) * resource.getpagesize() / 2**20


@contextmanager
def serving(seconds_a_reply: float) -> Iterator[Server]:
    with OneCallEndpoint(seconds_a_reply) as endpoint, scratch_home() as env:
        argv = [AGENT, "serve", "http", "--port", "0", "--model", "m", "--base-url", endpoint.url]
        env["AGENT_CLI_SERVE_KEY"] = KEY
        options = {"env": env, "cwd": env["HOME"], "stderr": subprocess.PIPE, "text": True}
        with subprocess.Popen(argv, **options) as process:
            try:
                first_line = process.stderr.readline()
                port = re.search(r":(\d+)/v1", first_line)
                if not port:
                    raise SystemExit(f"The server did not start: {first_line}")
                threading.Thread(target=_show_all_but_requests, args=[process.stderr]).start()
                yield Server(process.pid, int(port[1]))
            finally:
                process.terminate()
                process.wait()


def _show_all_but_requests(log: Iterable[str]) -> None:
    sys.stderr.writelines(line for line in log if " 200 " not in line)


def serving_under_load(_: argparse.Namespace) -> None:
    with serving(SECONDS_A_REPLY) as server:
        seconds = server.seconds_for(CONVERSATIONS, CONVERSATIONS)
    report(f"{CONVERSATIONS} conversations at once / the ideal", seconds, 2 * SECONDS_A_REPLY)
    with serving(0) as server:
        server.seconds_for(WARM_UP_REQUESTS, CLIENTS)
        early = server.megabytes()
        server.seconds_for(REQUESTS - WARM_UP_REQUESTS, CLIENTS)
        late = server.megabytes()
    report(f"memory after {REQUESTS:,} requests / after {WARM_UP_REQUESTS:,}", late, early, "MB")


if __name__ == "__main__":
    serving_under_load(argparse.ArgumentParser(description=__doc__).parse_args())
