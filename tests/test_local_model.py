"""A real starter model. Run with `pytest -m local_model`; the first run downloads up to 3.4 GB."""

import asyncio
import json
import os
import socket
import subprocess
from pathlib import Path

import pytest

from agent_cli import Agent, events, local
from agent_cli.local.server import stop_shared
from tests.local.fakes import User
from tests.support.command import AGENT
from tests.support.terminal import Terminal

pytestmark = pytest.mark.local_model
QUESTION, PRODUCT = "What is 1234 * 5678?", 7006652
# A small model takes minutes on a busy machine.
PATIENCE_SECONDS = 900


@pytest.fixture(scope="module", autouse=True)
def home():
    """One home for all, which keeps the model between runs, and one server."""
    home = Path.home() / ".cache" / "agent-cli-tests"
    with pytest.MonkeyPatch.context() as patch, socket.socket() as reserved:
        for name in [name for name in os.environ if name.startswith("AGENT_CLI_")]:
            patch.delenv(name)
        patch.setenv("AGENT_CLI_HOME", str(home))
        # No Ollama of the user's stands in for the starter.
        reserved.bind(("127.0.0.1", 0))
        patch.setenv("OLLAMA_HOST", f"127.0.0.1:{reserved.getsockname()[1]}")
        patch.setenv("OLLAMA_MODELS", str(home / "none"))
        try:
            with local.serve(None, User(), idle_minutes=1):
                yield home
        finally:
            stop_shared()


@pytest.fixture
def agent(tmp_path):
    def run(*arguments):
        done = subprocess.run(
            [AGENT, *arguments],
            cwd=tmp_path,
            input="",
            capture_output=True,
            text=True,
            timeout=PATIENCE_SECONDS,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        assert "Started the local server" not in done.stderr
        return done.stdout

    return run


@pytest.mark.parametrize("wire", ["chat", "responses", "messages"])
def test_ask(agent, wire):
    result = json.loads(agent("ask", "--wire", wire, "--json", "--no-save", QUESTION))
    assert [(c["name"], c["result"]) for c in result["tool_calls"]] == [
        ("calculate", {"result": PRODUCT})
    ]
    assert str(PRODUCT) in result["answer"].replace(",", "")


def test_chat(tmp_path):
    environment = os.environ | {"TERM": "xterm-256color"}
    with Terminal([AGENT, "chat", "--no-save"], environment, tmp_path) as chat:
        chat.wait("/help", PATIENCE_SECONDS)
        chat.send(QUESTION)
        # Once as the call's result, and once in the answer.
        chat.wait(lambda: chat.text.replace(",", "").count(str(PRODUCT)) > 1, PATIENCE_SECONDS)
        assert "calculate" in chat.text


def test_the_python_api():
    def get_weather(city: str) -> dict:
        """Look up the weather in a city."""
        return {"celsius": 23}

    async def run():
        async with Agent([get_weather], local_idle_minutes=1) as agent:
            return [event async for event in agent.run("What is the weather in Oslo?")]

    *happened, result = asyncio.run(run())
    [call] = [event for event in happened if isinstance(event, events.ToolResult)]
    assert (call.name, call.result) == ("get_weather", {"celsius": 23})
    assert "23" in result.answer


def test_doctor(agent):
    assert "called a tool" in agent("doctor")
