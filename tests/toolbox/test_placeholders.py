"""The sandbox's placeholders are not taken for the real thing."""

from importlib import import_module

import pytest

from agent_cli import ToolError
from agent_cli.files.tree import GitIgnore, walk
from agent_cli.process.programs import writable_directories
from agent_cli.sandbox.bubblewrap.placeholders import placeholders
from agent_cli.system.environment import Environment
from agent_cli.system.paths import find_root
from agent_cli.tooling.context import UNRESTRICTED, CallContext, calling


@pytest.fixture
def project(work):
    """A project with a bare `.git`, and placeholders in its directory `sub`."""
    (work / ".git").mkdir()
    (work / "sub/deep").mkdir(parents=True)
    with placeholders([work / "sub/.git", work / "sub/.mcp.json"], [work]):
        yield work


def test_a_placeholder_is_no_root(project):
    deep = project / "sub/deep"
    assert find_root(deep) == project
    assert writable_directories(Environment(cwd=deep, variables={})) == [deep, project]


def test_a_placeholder_is_no_nested_repository(project):
    entries = walk(project, ignore=GitIgnore(Environment.of_process(), []))
    assert [entry.name for entry in entries] == ["sub", "deep"]


@pytest.mark.usefixtures("call")
def test_the_file_tools_leave_out_or_explain_a_placeholder(project):
    environment = Environment(cwd=project / "sub", variables={})
    with calling(CallContext(environment=environment, restrictions=UNRESTRICTED)):
        assert import_module("list_files").list_files.function().value["files"] == ["deep/"]
        with pytest.raises(ToolError, match="does not exist"):
            import_module("read_file").read_file.function(".mcp.json")
        with pytest.raises(ToolError, match="while a sandboxed command or job runs"):
            import_module("write_file").write_file.function(".mcp.json", "{}")
