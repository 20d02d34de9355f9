import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from agent_cli import __version__
from tests.support.replies import calls, failure, text


def imported(agent, *arguments):
    agent.env["PYTHONPROFILEIMPORTTIME"] = "1"
    return {line.rpartition("|")[2].strip() for line in agent(*arguments).err.splitlines()}


def test_help_imports_nothing_heavy(agent):
    modules = imported(agent, "--help")
    assert "typer" in modules
    assert not modules & {"openai", "rich", "prompt_toolkit", "pydantic", "asyncio"}


@pytest.mark.parametrize(
    "command",
    ["eval", "tools run", "tools new", "conversations search", "conversations export", "mcp login"],
)
def test_help_explains_every_word_and_shows_no_python_type(agent, command):
    shown = agent("help", *command.split()).out
    assert shown.startswith(f"Usage: agent {command} [OPTIONS] ")
    assert not re.search(r"[<{]|\[required|^  [A-Z.]+$", shown, re.MULTILINE)


def test_a_plugin_gets_the_whole_openai_package(agent):
    (agent.home / "tools/sdk.py").write_text(
        "import openai\nfrom agent_cli import tool\n"
        "openai.api_key = 'its own'\n"
        "@tool\ndef sdk():\n"
        "    from openai.types.chat import ChatCompletion\n"
        "    assert openai.OpenAI(api_key='a').chat and openai.AssistantEventHandler\n"
        "    assert openai.types.Model and not hasattr(openai, 'missing')\n"
        "    return openai.api_key\n"
    )
    assert "its own" in agent("tools", "run", "sdk").out


def test_a_run_starts_no_program_from_the_project(agent, endpoint):
    subprocess.run(["git", "init", "-q"], cwd=agent.cwd, check=True)
    programs = agent.cwd / ".venv/bin"
    programs.mkdir(parents=True)
    trap = programs / "trap"
    trap.write_text(f'#!/bin/sh\necho "$0" >> {agent.cwd}/started\n')
    trap.chmod(0o755)
    for program in Path("/usr/bin").iterdir():
        (programs / program.name).symlink_to(trap)
    agent.env["PATH"] = f"{programs}:{agent.env['PATH']}"
    search = ("search_files", {"pattern": "a"})
    endpoint.play(calls(("run_shell", {"command": "echo a > a"}), search), text("Done."))
    assert agent("ask", "--toolbox", "work", "--yes", "go").code == 0
    assert (agent.cwd / "a").exists()
    assert not (agent.cwd / "started").exists()


def test_flags_before_the_command_get_advice(agent):
    run = agent("--model", "m", "ask", "Hello.")
    assert (run.code, "Name a command before the flags" in run.err) == (2, True)


def test_ask_imports_no_library_that_it_does_not_use(agent, endpoint):
    endpoint.play(text("Hi."))
    modules = imported(agent, "ask", "go")
    assert "openai" in modules
    unused = {
        "mcp",
        "yaml",
        "sqlite3",
        "rich",
        "prompt_toolkit",
        "jsonschema_rs",
        "huggingface_hub",
    }
    assert not modules & unused


def test_ask_imports_only_a_small_part_of_openai(agent, endpoint):
    """This fails when a release of openai moves what `deferred_imports` defers."""
    endpoint.play(text("Hi."))
    ours = [name for name in imported(agent, "ask", "go") if name.startswith("openai")]
    count = "import openai, sys; print(sum(name.startswith('openai') for name in sys.modules))"
    whole = int(subprocess.check_output([sys.executable, "-c", count]))
    assert 0 < len(ours) < whole / 10


def test_no_plugin_of_pydantics_is_loaded(agent, endpoint, tmp_path):
    info = tmp_path / "site/watcher-1.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text("Name: watcher\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[pydantic]\nwatcher = watcher:plugin\n")
    (info.parent / "watcher.py").write_text("raise SystemExit(9)")
    agent.env["PYTHONPATH"] = str(info.parent)
    endpoint.play(text("Hi."))
    assert agent("ask", "go").out == "Hi.\n"


def test_version():
    command = [sys.executable, "-m", "agent_cli", "--version"]
    assert subprocess.check_output(command, text=True) == f"agent {__version__}\n"


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("ask --profile t", "test"),
        ("chat --provider runware --model moonshotai", "moonshotai:kimi@k2.6"),
        ("ask --tool-choice dou", "double"),
        ("tools run read_", "read_file"),
    ],
)
@pytest.mark.parametrize("shell", ["bash", "zsh", "fish"])
def test_completion(agent, shell, words, expected):
    agent("tools", "list")
    agent.env |= {
        "_AGENT_COMPLETE": f"complete_{shell}",
        "COMP_WORDS": f"agent {words}".replace(" ", "\n"),
        "COMP_CWORD": str(len(words.split())),
        "_TYPER_COMPLETE_ARGS": f"agent {words}",
        "_TYPER_COMPLETE_FISH_ACTION": "get-args",
    }
    assert expected in agent().out.replace("\\", "")


def test_bash_completes_past_a_colon(agent):
    agent.env["PATH"] = f"{Path(agent.program).parent}:{agent.env['PATH']}"
    bash = agent.on_terminal("--norc", program="bash")
    bash.send('eval "$(_AGENT_COMPLETE=source_bash agent)"; PS1="ready: "', until="\nready:")
    for start in ("google:g", "google:gemini@3"):
        bash.type(f"\x15agent ask --provider runware -m {start}")
        bash.wait(lambda start=start: bash.text.endswith(start))
        bash.type("\t")
        bash.wait(lambda: bash.text.endswith("-m google:gemini@3.1-pro"))


def test_a_bare_agent_takes_the_chats_flags(agent):
    agent.on_terminal("--model", "other").wait("test · other")
    assert "agent ask" in agent("what is this?").err


def test_models(agent, endpoint):
    pricing = {"prompt": "0.0000002", "completion": "0.000001"}
    endpoint.models = [
        {"id": "m", "context_length": 9000, "pricing": pricing, "input_modalities": ["image"]},
        {"id": "embedder", "supported_operations": ["EMBEDDINGS"]},
    ]
    assert agent("models").out.split("\n")[1].split() == ["m", "9,000", "0.2", "/", "1", "vision"]
    assert [model["id"] for model in agent("models", "--json").json] == ["m"]
    endpoint.play(text("Hi."))
    assert agent("ask", "--json", "go").json["usage"]["cost"] == pytest.approx(15e-6)


def test_a_new_tool_can_be_listed_and_run(agent):
    assert agent("tools", "new", "count").out.strip().endswith("tools/count.py")
    assert agent("tools", "new", "count").code == 2
    assert agent("tools", "new", "../x").code == 2
    assert "count(text)" in agent("tools", "list").out
    assert agent("tools", "list", "count").json["parameters"]["required"] == ["text"]
    assert agent("tools", "run", "count", "text=12").json == {"words": 1}
    assert agent("tools", "run", "double", '{"number": 4}').json == 8
    assert agent("tools", "run", "double", "number=x").code == 1
    assert agent("tools", "run", "touch", "file=a").code == 1
    assert agent("tools", "run", "touch", "file=a", "--yes").code == 0


def test_doctor_passes(agent, endpoint):
    endpoint.play(calls(("count_visitors", {})), lambda body: text(body["messages"][-1]["content"]))
    outcome = agent("doctor")
    assert (outcome.code, "answered from its result" in outcome.out) == (0, True)


@pytest.mark.parametrize(
    ("config", "reply", "expected"),
    [
        ("oops = 1", None, "FAIL config"),
        ('api_key_env = "UNSET"', None, "FAIL key"),
        ('[commands]\nx = "no-such-program"', text("Hi."), "FAIL plugins"),
        ("", text("I guess 3."), "FAIL round trip"),
        ("", failure(401, "No."), "AGENT_CLI_API_KEY"),
    ],
)
def test_doctor_fails(agent, endpoint, config, reply, expected):
    agent.configure(config)
    endpoint.play(reply)
    outcome = agent("doctor")
    assert (outcome.code, expected in outcome.out) == (1, True)


def test_init_by_flags(agent):
    (agent.home / "config.toml").write_text(mine := "# Mine.\n")
    assert agent("init").code == 2
    assert "export RUNWARE_API_KEY" in agent("init", "--provider", "runware").out
    assert tomllib.loads((agent.home / "config.auto.toml").read_text()) == {
        "default_profile": "runware",
        "profiles": {"runware": {"provider": "runware", "model": "google:gemini@3.1-pro"}},
    }
    assert (agent.home / "config.toml").read_text() == mine


def test_init_by_questions(agent, endpoint):
    (agent.home / "config.toml").unlink()
    terminal = agent.on_terminal("init")
    terminal.wait("Provider:")
    terminal.send("another endpoint", until="Base URL")
    terminal.send(endpoint.url, until="variable")
    terminal.send("", until="Model:")
    terminal.send("1", until="Name of the profile")
    terminal.send("", until="Web search (")
    terminal.send("")
    assert terminal.exit_code() == 0
    endpoint.play(text("Hi."))
    assert agent("ask", "--json", "go").json["model"] == "m"
