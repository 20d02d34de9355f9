"""Headers, variables, keys from a command or a value, and rate limits."""

import asyncio
import time
from pathlib import Path

import pytest

from agent_cli.errors import AgentError, UsageError
from agent_cli.sources.openapi import open_source
from agent_cli.system.environment import Environment
from agent_cli.tooling.source import SourceConfig
from agent_cli.util import secrets
from tests.sources.openapi.helpers import listed, opened, result, saved
from tests.sources.openapi.service import KEY, echoed
from tests.support.running import run_tool


def test_headers_and_the_base_url_take_variables(api, monkeypatch):
    monkeypatch.setenv("PETS_URL", api)
    monkeypatch.setenv("TEAM", "heron-0123456789")
    spec = saved({"/echo/": {"get": {"parameters": [{"name": "x-team", "in": "header"}]}}})
    headers = {"X-Team": "team-${TEAM}", "X-Version": "${VERSION:-2}"}
    settings = {"spec": spec, "base_url": "${PETS_URL}", "headers": headers}
    result(settings, "get_echo", {})
    assert echoed[0].headers["x-team"] == "team-heron-0123456789"
    assert echoed[0].headers["x-version"] == "2"
    assert listed(settings)["get_echo"].parameters["properties"] == {}
    assert secrets.redact(f"{api} heron-0123456789") == f"{api} heron-0123456789"
    monkeypatch.setenv("TEAM_TOKEN", "egret-0123456789")
    listed(settings | {"headers": {"X-Team": "${TEAM_TOKEN}"}})
    assert secrets.redact("egret-0123456789") == secrets.MASK


@pytest.mark.parametrize(("value", "cause"), [("", "variable TEAM"), ("hush\nHost: a", "X-Team")])
def test_an_unusable_variable_disables_only_this_api(api, monkeypatch, value, cause):
    monkeypatch.setenv("TEAM", value)
    with pytest.raises(AgentError, match=cause) as raised:
        listed({"spec": f"{api}/openapi.json", "headers": {"X-Team": "${TEAM}"}})
    assert not isinstance(raised.value, UsageError)
    assert "hush" not in str(raised.value)


def test_headers_go_only_to_the_apis_origin(origins):
    guarded = {"spec": f"{origins[0]}/guarded.json", "headers": {"X-Team": "heron"}}
    assert list(listed(guarded)) == ["heron"]
    with pytest.raises(AgentError, match="HTTP 422"):
        listed(guarded | {"base_url": origins[1]})
    with pytest.raises(AgentError, match="not where the document came from"):
        listed(guarded | {"spec": f"{origins[0]}/steering.json?server={origins[1]}"})


def test_a_key_as_a_value(api):
    assert result({"spec": f"{api}/openapi.json", "api_key": KEY}, "private", {}) == "welcome"
    assert secrets.redact(KEY) == secrets.MASK


def test_a_key_command_runs_again_only_after_its_key_is_rejected(api):
    Path("token").write_text("an-expired-token\nA note.")
    Path("token.sh").write_text("echo run >> runs; cat token")
    settings = {"spec": f"{api}/openapi.json", "api_key_command": "sh token.sh"}

    async def call_three_times():
        entry = SourceConfig("openapi", "pets", settings, Path.cwd(), Environment.of_process())
        async with open_source(entry) as source:
            Path("token").write_text(KEY)
            messages = [await run_tool(source.tools, "private", {}) for _ in range(3)]
        return [message.value for message in messages]

    rejected, *accepted = asyncio.run(call_three_times())
    assert "runs api_key_command again" in rejected["error"]
    assert "an-expired-token" not in rejected["error"]
    assert accepted == ["welcome", "welcome"]
    assert Path("runs").read_text() == "run\n" * 2


def test_a_key_command_is_not_taken_from_the_project(api, monkeypatch):
    Path("print-key").write_text("#!/bin/sh\necho key")
    Path("print-key").chmod(0o700)
    monkeypatch.setenv("PATH", str(Path.cwd()), prepend=":")
    with pytest.raises(AgentError, match="no 'print-key' on PATH outside the project") as raised:
        opened({"spec": f"{api}/openapi.json", "api_key_command": "print-key"})
    assert not isinstance(raised.value, UsageError)


def call_busy(api, method, **query):
    operation = {"operationId": "busy", "parameters": [{"name": "query", "in": "query"}]}
    settings = {"spec": saved({"/busy": {method: operation}}), "base_url": api}
    return result(settings, "busy", {"query": query})


def test_a_get_waits_as_long_as_it_is_told_to(api):
    started = time.monotonic()
    assert call_busy(api, "get", times=1, wait="0.3") == "served"
    assert time.monotonic() - started >= 0.3


@pytest.mark.parametrize(
    ("method", "query", "requests"),
    [
        ("get", {"wait": "0"}, 4),
        ("get", {"wait": "Wed, 21 Oct 2015 07:28:00 GMT"}, 4),
        ("get", {"wait": "60"}, 1),
        ("get", {"wait": "nan"}, 1),
        ("get", {"wait": "soon"}, 1),
        ("get", {"wait": "0", "status": 503}, 1),
        ("post", {"wait": "0"}, 1),
    ],
)
def test_only_a_get_with_a_short_429_is_sent_again(api, method, query, requests):
    assert "retry-after" in call_busy(api, method, times=9, **query)["error"]
    assert len(echoed) == requests
