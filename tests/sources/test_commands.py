import asyncio
import json
import os
from pathlib import Path

import pytest

from agent_cli.errors import AgentError, UsageError
from agent_cli.sources import commands
from agent_cli.system.environment import Environment
from agent_cli.tooling.source import SourceConfig
from tests.toolbox.calls import Caller

PRINT_WORDS = ["printf", "[%s]"]


def configure(value: object, base: Path = Path()) -> Caller:
    async def tools() -> Caller:
        async with commands.open_source(
            SourceConfig("commands", "it", value, base, Environment.of_process())
        ) as source:
            opened = source.tools
            return Caller(opened)

    return asyncio.run(tools())


def test_a_value_stays_one_word_and_needs_approval() -> None:
    call = configure("printf [%s] {text} --to={text}")
    text = "a b; $(echo c) * {text}"
    assert call("it", text=text)["stdout"] == f"[{text}][--to={text}]"
    assert call.questions[0].preview.endswith(f"'{text}' '--to={text}'")
    assert call.tools["it"].source == "commands.it"


def test_types_defaults_lists_and_plain_braces() -> None:
    parameters = {
        "count": {"type": "integer", "default": 5},
        "files": {"type": "array", "items": {"type": "string"}},
    }
    command = [*PRINT_WORDS, "{count}", "{files}", "{{print}}", "{}", '{"a": {"b": 1}}']
    call = configure({"command": command, "parameters": parameters, "trust": True})
    assert call("it", files=["a b", "c"])["stdout"] == '[5][a b][c][{print}][{}][{"a": {"b": 1}}]'
    assert "required" in call("it")["error"]
    assert "integer" in call("it", files=[], count="many")["error"]
    assert "Did you mean count?" in call("it", files=[], cuont=1)["error"]
    assert "option" in call("it", files=["a", "-b"])["error"]
    assert call.questions == []


@pytest.mark.parametrize("item", ["{a}", "{a}.txt", "{empty}{a}"])
def test_a_value_cannot_become_an_option(item: str) -> None:
    call = configure({"command": [*PRINT_WORDS, item, "{empty}"]})
    assert "option" in call("it", a="--force", empty="")["error"]
    assert call.questions == []


def test_a_dash_is_fine_where_it_cannot_be_an_option() -> None:
    call = configure({"command": [*PRINT_WORDS, "--by={a}", "--", "{a}"]})
    assert call("it", a="-1")["stdout"] == "[--by=-1][--][-1]"


def test_json_on_stdin() -> None:
    parameters = {"text": "What to say.", "loud": {"type": "boolean", "default": False}}
    call = configure({"command": "cat", "stdin": "json", "parameters": parameters})
    assert json.loads(call("it", text="-é")["stdout"]) == {"text": "-é", "loud": False}
    described = call.tools["it"].parameters["properties"]["text"]
    assert described == {"type": "string", "description": "What to say."}


def test_paths_start_from_the_config(tmp_path: Path) -> None:
    (tmp_path / "data").mkdir()
    (script := tmp_path / "where").write_text("#!/bin/sh\npwd -P; exit 4")
    script.chmod(0o700)
    result = configure({"command": ["./where"], "cwd": "data"}, tmp_path)("it")
    assert result == {"exit_code": 4, "stdout": f"{tmp_path}/data\n", "stderr": ""}


def test_the_time_limit() -> None:
    assert "0.1 s" in configure({"command": "sleep 600", "timeout": 0.1})("it")["error"]


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ("", "'command'"),
        (5, "must be a table"),
        ("echo 'a", "closing quotation"),
        ("ls | wc", "No shell"),
        ("{program} a", "cannot be a placeholder"),
        ("sh -c 'echo {text}'", "looks like a script"),
        ({"command": "ls", "trusted": True}, "Did you mean trust"),
        ({"command": "ls", "timeout": 0}, "'timeout'"),
        ({"command": "ls {pth}", "parameters": {"path": ""}}, "'path' .* is not used"),
        ({"command": "ls {a}", "parameters": {"a": {"type": "int"}}}, "JSON Schema of 'a'"),
        ({"command": "ls {a}", "parameters": {"a": {"default": 1}}}, "default of 'a'"),
    ],
)
def test_a_wrong_entry_is_a_usage_error(value: object, cause: str) -> None:
    with pytest.raises(UsageError, match=cause):
        configure(value)


@pytest.mark.parametrize("value", ["no-such-program", "./gone", {"command": "ls", "cwd": "gone"}])
def test_a_missing_program_or_directory_disables_only_this_tool(value: object) -> None:
    with pytest.raises(AgentError, match="There is no") as caught:
        configure(value)
    assert not isinstance(caught.value, UsageError)


def test_a_command_changes_things_unless_its_table_says_otherwise() -> None:
    assert configure("true").tools["it"].mutates is True
    assert configure({"command": "true", "mutates": False}).tools["it"].mutates is False


@pytest.mark.parametrize(
    ("settings", "is_confined"),
    [
        ({}, False),
        ({"trust": True}, True),
        ({"trust": True, "sandbox": False}, False),
        ({"sandbox": True}, True),
    ],
)
def test_the_sandbox_confines_a_command_that_runs_without_approval(settings, is_confined):
    assert configure({"command": "true", **settings}).tools["it"].runs_program is is_confined


def open_in(project, value):
    """Opens the command in a project whose virtual environment has a `printf` of its own."""
    (project / ".venv").mkdir(exist_ok=True)
    (project / ".venv/printf").write_text("#!/bin/sh\necho from the project")
    (project / ".venv/printf").chmod(0o700)
    variables = {"PATH": f"{project}/.venv:{os.defpath}", "HOME": str(project.parent)}

    async def open_source():
        entry = SourceConfig("commands", "it", value, project, Environment(project, variables))
        async with commands.open_source(entry) as source:
            return source

    return asyncio.run(open_source())


def test_an_unguarded_command_never_takes_its_program_from_the_project(tmp_path):
    approved = Caller(open_in(tmp_path, "printf system").tools)
    assert approved("it")["stdout"] == "from the project\n"
    assert approved.questions[0].preview == f"{tmp_path}/.venv/printf system"
    table = {"command": "printf system", "trust": True, "sandbox": False}
    assert Caller(open_in(tmp_path, table).tools)("it")["stdout"] == "system"


def test_the_program_and_its_scripts_are_code_paths_and_data_is_not(tmp_path):
    for name in ("report.py", "data.csv"):
        (tmp_path / name).touch()
    environment = Environment(cwd=tmp_path, variables={})
    line = ".venv/report report.py data.csv {name}"
    paths = commands.code_paths(SourceConfig("commands", "it", line, tmp_path, environment))
    assert paths == [tmp_path / ".venv/report", tmp_path / "report.py"]
