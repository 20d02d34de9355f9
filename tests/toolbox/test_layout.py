import ast
from pathlib import Path

import pytest

FILES = sorted((Path(__file__).parents[2] / "tools").glob("[!_]*.py"))


@pytest.mark.parametrize("file", FILES, ids=lambda file: file.name)
def test_a_tool_uses_only_the_public_api(file: Path) -> None:
    nodes = list(ast.walk(ast.parse(file.read_text())))
    modules = [node.module or "" for node in nodes if isinstance(node, ast.ImportFrom)]
    modules += [node.name for node in nodes if isinstance(node, ast.alias)]
    assert [module for module in modules if module.startswith("agent_cli.")] == []
