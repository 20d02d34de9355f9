import asyncio
import os
import socket

import pytest

from agent_cli import Agent
from tests.support.command import Command
from tests.support.endpoint import FakeEndpoint


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch):
    """No test sees the config, keys, proxies or Ollama of whoever runs it."""
    for name in list(os.environ):
        if name.upper().endswith(("_API_KEY", "_PROXY")) or name.startswith("AGENT_CLI_"):
            monkeypatch.delenv(name)
    home = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("AGENT_CLI_HOME", str(home))
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        monkeypatch.setenv("OLLAMA_HOST", f"127.0.0.1:{reserved.getsockname()[1]}")
        yield home


@pytest.fixture
def endpoint():
    with FakeEndpoint() as endpoint:
        yield endpoint
    assert endpoint.objections == []


@pytest.fixture
def run(endpoint):
    """Runs one prompt through the Python API, and returns the events."""

    async def collect(prompt, tools, settings):
        async with Agent(tools, **{"base_url": endpoint.url, "model": "m"} | settings) as agent:
            return [event async for event in agent.run(prompt)]

    return lambda prompt="go", tools=(), **settings: asyncio.run(collect(prompt, tools, settings))


@pytest.fixture
def agent(endpoint, home, tmp_path):
    with Command(endpoint, home, tmp_path) as command:
        yield command
