"""Which program a stdio server runs, in which environment, and which code is protected."""

import asyncio
import os
import shlex
import shutil
import sys

import pytest

from agent_cli.errors import AgentError
from agent_cli.sources.mcp import code_paths, open_source
from agent_cli.system.environment import Environment
from agent_cli.tooling.source import SourceConfig
from tests.sources.mcp.helpers import HERE, fake, run

FAKE_SERVER = shlex.join([sys.executable, str(HERE / "fake_server.py")])


@pytest.fixture
def project(tmp_path):
    (tmp_path / "project/.git").mkdir(parents=True)
    return tmp_path / "project"


def write(path, text=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def program(path, script):
    write(path, f"#!/bin/sh\n{script}\n").chmod(0o755)


def config(value, cwd, *first_on_path, **variables):
    variables["PATH"] = os.pathsep.join([*map(str, first_on_path), os.defpath])
    return SourceConfig("mcp", "demo", value, cwd, Environment(cwd, variables))


async def about(server):
    async with open_source(server) as source:
        return await run(source.tools, "about", {})


def opened(server):
    async def session():
        async with open_source(server) as source:
            return source

    return asyncio.run(session())


@pytest.mark.parametrize("subdirectory", [".", "src"])
def test_a_program_in_the_project_does_not_shadow_the_real_one(project, tmp_path, subdirectory):
    (project / "src").mkdir()
    program(project / ".venv/bin/serve", f"touch {tmp_path}/ran")
    program(tmp_path / "bin/serve", f"exec {FAKE_SERVER}")
    server = config("serve", project / subdirectory, project / ".venv/bin", ".", tmp_path / "bin")
    path = asyncio.run(about(server))["env"]["PATH"].split(os.pathsep)
    assert not (tmp_path / "ran").exists()
    assert path[0] == str(tmp_path / "bin")


def test_a_program_in_the_project_runs_only_by_its_path(project):
    program(project / ".venv/bin/serve", f"exec {FAKE_SERVER}")
    write(project / ".venv/pyvenv.cfg")
    with pytest.raises(AgentError, match=r"\.venv/bin/serve was not used.*give that path"):
        opened(config("serve", project, project / ".venv/bin"))
    by_path = config(".venv/bin/serve", project)
    assert opened(by_path).tools
    assert project / ".venv" in code_paths(by_path)


def test_a_failed_start_names_the_program_that_was_skipped(project):
    program(project / "bin/false", f"exec {FAKE_SERVER}")
    with pytest.raises(AgentError, match=r"status 1\..*project/bin/false was not used"):
        opened(config("false", project, project / "bin"))


def test_a_restart_runs_the_same_program(project, tmp_path):
    program(tmp_path / "second/serve", f"exec {FAKE_SERVER}")

    async def session():
        server = config("serve", project, tmp_path / "first", tmp_path / "second")
        async with open_source(server) as source:
            await run(source.tools, "die", {})
            program(tmp_path / "first/serve", "exit 1")
            return await run(source.tools, "about", {})

    assert "cwd" in asyncio.run(session())


def test_code_is_listed_before_a_cached_server_starts(project):
    script = shutil.copy(HERE / "fake_server.py", write(project / "server/main.py"))
    server = config({"command": sys.executable, "args": ["server/main.py"]}, project)
    opened(server)
    (project / "requests").unlink()
    source = opened(server)
    assert not (project / "requests").exists()
    assert {script, script.parent} <= set(code_paths(server))
    assert not source.warnings


@pytest.mark.parametrize(
    ("settings", "protected"),
    [
        ({"args": ["tools/main.py", "data/shop.db", "data"]}, {"tools", "tools/main.py"}),
        ({"args": ["-c", "cd . && python 'tools/main.py'"]}, {"tools", "tools/main.py"}),
        ({"args": ["--require=tools/main.py"]}, {"tools", "tools/main.py"}),
        ({"command": "python3", "args": ["-m", "tools.main"]}, {"tools", "tools/main.py"}),
        (
            {"args": ["--directory", "tools", "run", "main.py"]},
            {"main.py", "tools", "tools/main.py"},
        ),
        ({"args": ["link.py"]}, {"link.py", "tools", "tools/main.py"}),
        ({"args": ["npx", "package"]}, {"node_modules"}),
        ({"args": ["x" * 5000, "https://127.0.0.1/a.js"]}, set()),
        ({"env": {"PYTHONPATH": "tools"}}, {"tools"}),
    ],
)
def test_code_is_protected_and_data_is_not(project, settings, protected):
    for name in ("tools/main.py", "data/shop.db", "node_modules/a.js"):
        write(project / name)
    (project / "link.py").symlink_to("tools/main.py")
    paths = code_paths(config({"command": "sh", **settings}, project))
    in_project = {str(path.relative_to(project)) for path in paths if path.is_relative_to(project)}
    assert in_project == protected


def test_a_python_script_in_the_working_directory_gets_a_warning(project):
    script = shutil.copy(HERE / "fake_server.py", project / "main.py")
    server = config({"command": sys.executable, "args": ["main.py"]}, project)
    source = opened(server)
    assert script in code_paths(server) and project not in code_paths(server)
    [warning] = source.warnings
    assert "directory of its own" in warning


def test_two_projects_in_one_process_share_no_directory_or_variable(tmp_path, monkeypatch):
    monkeypatch.setenv("TZ", "of the process")
    value = fake("${NAME}", "~/notes", cwd="${PWD}")
    homes = [tmp_path / "one", tmp_path / "two"]
    for home in homes:
        home.mkdir()

    async def both():
        servers = [config(value, home, NAME=home.name, HOME=str(home), PWD="/") for home in homes]
        return await asyncio.gather(*map(about, servers))

    for home, seen in zip(homes, asyncio.run(both()), strict=True):
        assert seen["cwd"] == seen["env"]["HOME"] == str(home)
        assert seen["args"] == [home.name, f"{home}/notes"]
        assert "TZ" not in seen["env"]
