"""The `agent` command, run as a user runs it."""

import json
import os
import subprocess
import sys
import time
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from tests.support.terminal import Terminal

AGENT = str(Path(sys.executable).with_name("agent"))
PLUGIN = Path(__file__).with_name("sample_tools.py")


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.01)


@dataclass
class Outcome:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def rows(self):
        return [json.loads(line) for line in self.out.splitlines()]


class Command(ExitStack):
    """Its default profile points at the fake endpoint, and has the sample tools."""

    program = AGENT

    def __init__(self, endpoint, home, cwd):
        super().__init__()
        self.home, self.cwd, self._url = home, cwd, endpoint.url
        self.env = {name: os.environ[name] for name in ("PATH", "AGENT_CLI_HOME", "OLLAMA_HOST")}
        self.env |= {"HOME": str(home), "LANG": "C.UTF-8", "TERM": "xterm-256color"}
        (home / "tools").mkdir()
        (home / "tools" / PLUGIN.name).write_bytes(PLUGIN.read_bytes())
        self.configure()

    def configure(self, more=""):
        """`more` goes on in the table of the default profile."""
        (self.home / "config.toml").write_text(
            f'default_profile = "test"\n[profiles.test]\n'
            f'base_url = "{self._url}"\nmodel = "m"\n{more}'
        )

    def __call__(self, *arguments, stdin=b""):
        done = subprocess.run(
            [AGENT, *arguments],
            input=stdin,
            capture_output=True,
            env=self.env,
            cwd=self.cwd,
            timeout=60,
        )
        out, err = (data.decode(errors="replace") for data in (done.stdout, done.stderr))
        assert "Traceback" not in err
        assert "An unexpected" not in err
        return Outcome(done.returncode, out, err)

    def start(self, *arguments, stdin=subprocess.DEVNULL):
        pipes = {"stdin": stdin, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        process = subprocess.Popen([AGENT, *arguments], env=self.env, cwd=self.cwd, **pipes)
        self.enter_context(process)
        self.callback(process.kill)
        return process

    def on_terminal(self, *arguments, program=AGENT, **size):
        return self.enter_context(Terminal([program, *arguments], self.env, self.cwd, **size))

    def chat(self, *arguments, **size):
        terminal = self.on_terminal("chat", *arguments, **size)
        terminal.wait("/help")
        return terminal

    def saved(self):
        return sorted((self.home / "conversations").glob("*.jsonl"))
