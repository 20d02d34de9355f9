"""When the command offers run_code, and how the script's worker starts and ends."""

import asyncio
import json
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from tests.support.command import wait_until
from tests.support.replies import calls, text
from tests.toolbox.calls import wait_until_ended

pydantic_monty = pytest.importorskip("pydantic_monty")

CODE = ("ask", "--toolbox", "run_code")


def play(endpoint, script):
    endpoint.play(calls(("run_code", {"code": script})), text("Done."))


@pytest.fixture
def searching(agent):
    """The agent, with a source whose tool `greet` the model has to find."""
    agent.configure(
        'tool_search = true\n[commands.greet]\ndescription = "Greet."\n'
        'command = ["echo", "hello"]\ntrust = true\n'
    )
    return agent


@pytest.fixture
def without_extra(agent, tmp_path_factory):
    directory = tmp_path_factory.mktemp("site")
    (directory / "sitecustomize.py").write_text("import sys\nsys.modules['pydantic_monty'] = None")
    agent.env["PYTHONPATH"] = str(directory)


def test_tool_search_offers_it_and_a_script_calls_hidden_tools(searching, endpoint):
    play(
        endpoint,
        "name = (await find_tools(query='greet'))['tools'][0]['name']\n"
        "await call_tool(name), await greet()",
    )
    assert searching("ask", "go").code == 0
    assert "greet" not in endpoint.tools
    assert endpoint.contents("tool")[0].count("hello") == 2


def test_it_can_be_denied_under_tool_search(searching, endpoint):
    play(endpoint, "1")
    result = searching("ask", "--deny", "run_code", "--json", "go").json
    assert (result["warnings"], result["tool_calls"][0]["status"]) == ([], "denied")


def test_it_is_not_offered_unasked_without_tool_search(agent, endpoint):
    endpoint.play(text("Done."))
    agent("ask", "go")
    assert "double" in endpoint.tools
    assert "run_code" not in endpoint.tools


def test_without_the_extra_only_naming_it_is_an_error(searching, endpoint, without_extra):
    endpoint.play(text("Done."))
    assert searching("ask", "go").code == 0
    assert "find_tools" in endpoint.tools
    assert "run_code" not in endpoint.tools
    named = searching(*CODE, "go")
    assert named.code == 2
    assert 'pip install ".[code]"' in named.err


def test_monty_is_not_imported_until_a_script_runs(agent, endpoint):
    agent.env["PYTHONPROFILEIMPORTTIME"] = "1"
    endpoint.play(text("Done."))
    assert "pydantic_monty" not in agent(*CODE, "go").err
    play(endpoint, "1")
    assert "pydantic_monty" in agent(*CODE, "go").err


def test_what_a_script_changed_can_be_undone(agent, endpoint):
    (agent.cwd / "a.txt").write_text("old")
    play(endpoint, "await write_file(path='a.txt', content='new')")
    agent(*CODE, "--toolbox", "write_file", "--yes", "go")
    assert (agent.cwd / "a.txt").read_text() == "new"
    agent("undo", "--yes")
    assert (agent.cwd / "a.txt").read_text() == "old"


def test_the_users_hooks_bind_each_call_and_leave_its_data_alone(agent, endpoint):
    def objecting(matcher):
        return [
            {"matcher": matcher, "hooks": [{"type": "command", "command": "echo No >&2; exit 2"}]}
        ]

    hooks = {"PreToolUse": objecting("touch"), "PostToolUse": objecting("double")}
    (agent.home / "hooks.json").write_text(json.dumps({"hooks": hooks}))
    play(endpoint, "print(await double(number=21) + 1)\nawait touch(file='made')")
    agent(*CODE, "--yes", "go")
    error = endpoint.results[0]["error"]
    assert error.startswith("PermissionError: touch was denied: A hook")
    assert error.endswith("43\n")
    assert not (agent.cwd / "made").exists()


def test_the_worker_is_not_taken_from_the_path_or_a_variable(agent, endpoint):
    planted = agent.cwd / "monty"
    planted.write_text("#!/bin/sh\nexit 1\n")
    planted.chmod(0o755)
    agent.env["MONTY_BIN"] = str(planted)
    agent.env["PATH"] = f"{agent.cwd}:{agent.env['PATH']}"
    play(endpoint, "6 * 7")
    agent(*CODE, "go")
    assert endpoint.contents("tool") == ["[value: 42]"]


def test_a_worker_in_a_writable_directory_is_refused(agent, endpoint, tmp_path_factory):
    """As after `pip install --user`, with the home directory as the project."""
    site = tmp_path_factory.mktemp("site")
    (site / "pydantic_monty").symlink_to(Path(pydantic_monty.__file__).parent)
    (site / "pydantic_monty_runtime-1.7.0.dist-info").mkdir()
    (site / "pydantic_monty_runtime-1.7.0.dist-info/RECORD").write_text(f"{agent.cwd}/monty,,\n")
    shutil.copy("/bin/sh", agent.cwd / "monty")
    agent.env["PYTHONPATH"] = str(site)
    play(endpoint, "1")
    agent(*CODE, "go")
    assert "is where commands can write" in endpoint.results[0]["error"]


def child_named(name, parent):
    table = subprocess.check_output(["ps", "-A", "-o", "pid=,ppid=,comm="], text=True)
    rows = [line.split(maxsplit=2) for line in table.splitlines()]
    (pid,) = (pid for pid, ppid, program in rows if int(ppid) == parent and program.endswith(name))
    return int(pid)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL], ids=["Ctrl-C", "kill -9"])
def test_a_busy_worker_ends_with_agent(agent, endpoint, number):
    play(endpoint, "await wait_for(file='go')\nwhile True: pass")
    process = agent.start(*CODE, "--json", "go")
    wait_until((agent.cwd / "go.awaited").exists)
    worker = child_named("monty", process.pid)
    (agent.cwd / "go").touch()
    cpu_time = ["ps", "-o", "time=", "-p", str(worker)]
    wait_until(lambda: subprocess.check_output(cpu_time).strip(b" \n0:."))
    process.send_signal(number)
    out, err = process.communicate(timeout=30)
    asyncio.run(wait_until_ended(worker))
    assert b"Traceback" not in err
    if number == signal.SIGINT:
        assert (process.returncode, json.loads(out)["status"]) == (130, "interrupted")


def test_ctrl_c_at_a_terminal_reaches_the_worker_too_and_is_no_crash(agent, endpoint):
    play(endpoint, "await wait_for(file='never')")
    terminal = agent.on_terminal(*CODE, "go")
    terminal.wait((agent.cwd / "never.awaited").exists)
    terminal.type("\x03")
    assert terminal.exit_code() == 130
    assert "Traceback" not in terminal.text
    assert len(endpoint.bodies) == 1


def test_a_directorys_instructions_come_once_with_a_scripts_result(agent, endpoint):
    (agent.cwd / "billing").mkdir()
    (agent.cwd / "billing/AGENTS.md").write_text("HERON")
    (agent.cwd / "billing/a.txt").write_text("a")
    play(endpoint, "for _ in range(2):\n    await read_file(path='billing/a.txt')")
    assert agent(*CODE, "go").code == 0
    assert endpoint.contents("tool")[0].count("HERON") == 1
