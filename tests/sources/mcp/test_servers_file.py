import json
import subprocess
import sys
from pathlib import Path

import pytest

from agent_cli.errors import AgentError, UsageError
from agent_cli.sources.mcp import read_servers
from agent_cli.system.environment import Environment
from tests.sources.mcp.helpers import fake, listed, opened, results


@pytest.mark.parametrize("top", ["mcpServers", "servers"])
def test_a_file_of_another_client(top: str, tmp_path: Path) -> None:
    servers = {
        "local": fake(type="stdio", autoApprove=["die"], trust=True, timeout=60000, env=None),
        "off": {"disabled": True},
        "remote": {"serverUrl": "http://127.0.0.1/mcp", "env": {"A": "b"}},
        "old": {"type": "sse", "url": "http://127.0.0.1/sse"},
    }
    path = tmp_path / "mcp.json"
    path.write_text(json.dumps({top: servers, "inputs": []}, indent=1), "utf-8-sig", newline="\r\n")
    local, remote, old = read_servers(path, Environment.of_process())
    assert (local.label, local.base) == ("mcp.local", tmp_path)
    assert listed(local.value)["die"].confirm
    assert remote.value == {"url": "http://127.0.0.1/mcp"}
    with pytest.raises(AgentError, match="type 'sse'") as raised:
        listed(old.value)
    assert not isinstance(raised.value, UsageError)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'{\n"mcpServers": {\n"a" "b"\n}}', "mcp.json: line 3 "),
        (b'{\n"mcpServers": {', "mcp.json: line 2 "),
        (b"[]", "must hold an? (JSON )?object"),
        (b'{"mcpServers": {"a": 1}}', "server 'a' of"),
        (b'{"mcpServers": {"a": {"command": "x", "args": "y"}}}', "'args' in the server 'a' of"),
        (b"\xff\xfe{", "UTF-8"),
        (None, "No such file"),
    ],
)
def test_a_wrong_file(content: bytes | None, message: str, tmp_path: Path) -> None:
    if content:
        (tmp_path / "mcp.json").write_bytes(content)
    with pytest.raises(UsageError, match=message):
        read_servers(tmp_path / "mcp.json", Environment.of_process())


@pytest.mark.parametrize("content", ["", "\ufeff \r\n", "{}", "// later", '{"servers": {/**/},}'])
def test_a_file_with_no_server(content: str, tmp_path: Path) -> None:
    (tmp_path / "mcp.json").write_text(content)
    assert read_servers(tmp_path / "mcp.json", Environment.of_process()) == []


def test_comments_and_trailing_commas(tmp_path: Path) -> None:
    text = '// mine\n{"servers": {"a": {"url": "http://127.0.0.1/*x*/",}, /* b */},} // end'
    (tmp_path / "mcp.json").write_text(text)
    [server] = read_servers(tmp_path / "mcp.json", Environment.of_process())
    assert server.value == {"url": "http://127.0.0.1/*x*/"}


def test_reading_it_does_not_import_the_sdk() -> None:
    script = "import sys, agent_cli.sources.mcp; print('mcp' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script]) == b"False\n"


def test_a_huge_file_is_refused_without_being_read_whole(tmp_path):
    path = tmp_path / "disk.img"
    with path.open("wb") as file:
        file.truncate(10**12)
    with pytest.raises(UsageError, match=r"disk\.img is larger than 10 MB"):
        read_servers(path, Environment.of_process())


def test_a_large_file_that_is_not_json_skips_the_slow_parser(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "json5", None)
    (tmp_path / "rows.jsonl").write_text('{"a": 1}\n' * 100_000)
    with pytest.raises(UsageError, match="line 2 is not"):
        read_servers(Path("rows.jsonl"), Environment(tmp_path, {}))


def test_a_project_file_of_claude_code(tmp_path):
    oauth = {"clientId": "mine", "callbackPort": 8080}
    servers = {
        "local": fake("${ABSENT:-plain}", type="stdio", timeout=5, alwaysLoad=True, autoApprove=[]),
        "remote": {"type": "http", "url": "${ABSENT:-http://127.0.0.1}/mcp", "oauth": oauth},
    }
    (tmp_path / ".mcp.json").write_text(json.dumps({"mcpServers": servers}))
    local, remote = read_servers(tmp_path / ".mcp.json", Environment.of_process())
    assert results(local.value, ("about", {}))[0]["args"] == ["plain"]
    [warning] = opened(local.value).warnings
    assert warning.endswith(".mcp.json: timeout, alwaysLoad.")
    assert remote.value["client_id"] == "mine"
    assert remote.value["redirect_uri"] == "http://localhost:8080/callback"


def test_what_restricts_a_server_in_another_clients_file_holds(tmp_path):
    servers = {
        "gemini": fake(includeTools=["answer", "die"], excludeTools=["die"]),
        "roo": fake(disabledTools=["die", "hang", "about", "flood", "refuse"]),
        "off": fake(enabled=False),
        "odd": fake(toolFilter="answer"),
    }
    (tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": servers}))
    gemini, roo, odd = read_servers(tmp_path / "mcp.json", Environment.of_process())
    assert list(listed(gemini.value)) == list(listed(roo.value)) == ["answer"]
    with pytest.raises(AgentError, match="'toolFilter' may restrict it"):
        listed(odd.value)
