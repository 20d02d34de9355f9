import subprocess
import sys

import pytest

from agent_cli.config.source_kinds import SOURCE_KINDS
from agent_cli.sources import code_paths
from agent_cli.system.environment import Environment
from agent_cli.tooling.source import SourceConfig


def paths_of(kind, value, directory):
    environment = Environment(cwd=directory, variables={"PATH": "/usr/bin:/bin"})
    return code_paths(SourceConfig(kind, "it", value, directory, environment))


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        ("commands", "sh run.sh"),
        ("commands", "not-installed run.sh"),
        ("mcp", "sh run.sh"),
        ("mcp", "not-installed run.sh"),
        ("mcp", {"command": "sh", "args": ["${NAME:-run.sh}"], "env": {"TOKEN": "${NOT_SET}"}}),
        ("openapi", {"spec": "http://127.0.0.1:1/api.json", "api_key_command": "sh run.sh"}),
    ],
)
def test_a_script_is_found_without_running_it_even_if_the_source_is_down(kind, value, tmp_path):
    (tmp_path / "run.sh").write_text(f"touch {tmp_path}/ran")
    assert tmp_path / "run.sh" in paths_of(kind, value, tmp_path)
    assert not (tmp_path / "ran").exists()


def test_the_files_that_an_api_document_refers_to_are_found(tmp_path):
    (tmp_path / "parts").mkdir()
    (tmp_path / "api.json").write_text('{"a": {"$ref": "parts/a.yaml#/x"}, "b": {"$ref": "#/a"}}')
    (tmp_path / "parts/a.yaml").write_text("x:\n  $ref: b.yaml\ny:\n  $ref: '../api.json'\n")
    (tmp_path / "parts/b.yaml").write_text("type: string")
    names = [path.name for path in paths_of("openapi", "api.json", tmp_path)]
    assert names == ["api.json", "a.yaml", "b.yaml"]


@pytest.mark.parametrize("kind", SOURCE_KINDS)
@pytest.mark.parametrize("value", [3, {"unknown": 1}, {"command": "'"}, {"command": "a/\0"}])
def test_a_broken_entry_has_no_code(kind, value, tmp_path):
    assert paths_of(kind, value, tmp_path) == []


def test_the_mcp_sdk_is_not_imported():
    code = """
import sys, pathlib
from agent_cli.sources import code_paths, Environment, SourceConfig
here = pathlib.Path.cwd()
assert code_paths(SourceConfig("mcp", "it", "/bin/sh", here, Environment(cwd=here, variables={})))
assert "mcp" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], check=True)
