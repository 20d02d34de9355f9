import asyncio
import shlex
from pathlib import Path

import pytest

from agent_cli.errors import AgentError, UsageError
from agent_cli.sources.mcp import open_source
from agent_cli.util import secrets
from agent_cli.util.json_values import LongDecimal
from tests.sources.mcp.helpers import entry, fake, listed, results, run, script

KEY = "sk-0123456789abcdef"


def test_every_page_is_read_and_every_tool_needs_approval() -> None:
    tools = listed(fake("banner"))
    assert list(tools) == ["answer", "die", "hang", "about", "flood", "refuse"]
    assert {(tool.confirm, tool.source) for tool in tools.values()} == {(True, "mcp.demo")}


def test_filter_and_trust() -> None:
    tools = listed(fake(tools=["a*", "die"], trust=["about"]))
    assert {name: tool.confirm for name, tool in tools.items()} == {
        "answer": True,
        "die": True,
        "about": False,
    }
    assert not any(tool.confirm for tool in listed(fake(trust=True)).values())


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (fake(tools=["anwser"]), "Did you mean answer"),
        (fake(trust=["abuot"]), "'trust' of mcp.demo matches no tool"),
        (fake(url="http://127.0.0.1"), "either a 'command' or a 'url'"),
        (fake(headers={"a": "b"}), "Remove 'headers'"),
        (fake(start_timeout=0), "more than 0"),
        ({"comand": "x"}, "Did you mean command"),
        ({"url": "localhost:1"}, "http://"),
        ("server 'open", "No closing quotation"),
        ("", "either a 'command'"),
    ],
)
def test_wrong_entry(value: object, message: str) -> None:
    with pytest.raises(UsageError, match=message):
        listed(value)


def test_a_bad_answer_fails_only_its_call() -> None:
    malformed, refused, fine = results(
        fake(), ("answer", {"result": {"content": 5}}), ("refuse", {}), ("about", {})
    )
    assert "not MCP (content" in malformed["error"]
    assert refused == {"error": "mcp.demo failed with: not today."}
    assert "cwd" in fine


def test_a_call_that_hangs_leaves_the_server_usable() -> None:
    async def session() -> None:
        async with open_source(entry(fake())) as source:
            tools = source.tools
            assert "time limit" in (await run(tools, "hang", {}, timeout=0.05))["error"]
            assert "cwd" in await run(tools, "about", {})

    asyncio.run(session())


@pytest.mark.parametrize("faults", [[], ["parent"]], ids=["alone", "its child holds the pipes"])
def test_a_crash_fails_only_the_running_call(faults: list[str], tmp_path: Path) -> None:
    failure, next_result = results(fake(*faults), ("die", {}), ("about", {}))
    assert "exited with status 7. The call may have run" in failure["error"]
    assert failure["error"].endswith("disk on fire")
    assert "cwd" in next_result
    assert (tmp_path / "requests").read_text().split().count("die") == 1


def test_a_line_without_end() -> None:
    assert "more than 16 MB" in results(fake(), ("flood", {}))[0]["error"]


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("no-such-program-here", "no program named 'no-such-program-here'"),
        (fake(cwd="nowhere"), "No such file.*nowhere"),
        ("sh -c 'echo no licence >&2; exit 3'", "(?s)exited with status 3.*no licence"),
        ("yes junk", "(?s)lines that are not MCP.*junk"),
        (fake("silent", start_timeout=0.5), "(?s)within 0.5 s.*waiting for a login"),
        (fake("endless"), "does not end"),
        (fake("${NOT_SET_ANYWHERE}"), "variable NOT_SET_ANYWHERE"),
    ],
)
def test_failed_start(
    value: object, message: str, capfd: pytest.CaptureFixture[str], caplog: pytest.LogCaptureFixture
) -> None:
    with pytest.raises(AgentError, match=message) as raised:
        listed(value)
    assert not isinstance(raised.value, UsageError)
    assert capfd.readouterr() == ("", "")
    assert not caplog.records


def test_environment_and_directory(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("REGION", "a rather long region")
    monkeypatch.setenv("NO_PROXY", "inside")
    env = {"A": "${REGION}", "B": "${env:REGION}", "C": "${ABSENT:-plain}", "PORT": 80}
    [about] = results(fake(env=env), ("about", {}))
    assert about["cwd"] == str(tmp_path.resolve())
    assert not about["env"].keys() & {"OPENAI_API_KEY", "REGION"}
    assert [about["env"][name] for name in (*env, "NO_PROXY")] == [
        *["a rather long region"] * 2,
        *["plain", "80", "inside"],
    ]


def test_a_variable_stays_one_argument(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("WORDS", "two words; ls")
    line = shlex.join([fake()["command"], *fake()["args"]]) + " ${WORDS}"
    assert results(line, ("about", {}))[0]["args"] == ["two words; ls"]


@pytest.mark.parametrize(
    "value",
    [
        fake(env={"API_TOKEN": KEY}),
        fake(env={"DATABASE": f"postgresql://me:{KEY}@localhost/db"}),
        fake(f"--api-key={KEY}"),
        fake("${MY_SECRET}"),
    ],
)
def test_credentials_are_masked(value: object, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("MY_SECRET", KEY)
    shown = str(results(value, ("about", {})))
    assert KEY not in shown
    assert secrets.MASK in shown


def test_the_log_is_private_bounded_and_masked(tmp_path: Path) -> None:
    listed(fake("chatty", env={"API_TOKEN": KEY}))
    log = tmp_path / "logs/mcp-demo.log"
    assert log.stat().st_mode & 0o777 == 0o600
    assert log.stat().st_size <= 100_000
    assert log.read_text().endswith(f"token {secrets.MASK}\n")


def test_a_long_decimal_arrives_whole_and_is_never_sent_rounded(tmp_path):
    digits = "1.123456789012345678"
    script({"tools/call": {"content": [], "structuredContent": {"n": f"<{digits}>"}}})
    sent, received = results(fake(), ("answer", {"n": LongDecimal(digits)}), ("answer", {}))
    assert "Nothing was sent" in sent["error"]
    assert repr(received["n"]) == digits
    assert (tmp_path / "requests").read_text().split().count("answer") == 1
