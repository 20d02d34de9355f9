"""The bundled tools are examples for plugins, so only their helpers use internal modules."""

import ast
from pathlib import Path

import pytest

import agent_cli

FILES = sorted((Path(__file__).parents[2] / "tools").glob("[!_]*.py"))


def internal_imports(source):
    """The modules below agent_cli that the source imports, anywhere and in any form."""
    names = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            names += [f"{node.module}.{alias.name}" for alias in node.names]
    paths = [name.split(".")[1:3] for name in names if name.startswith("agent_cli.")]
    return {".".join(path) for path in paths if path[0] not in agent_cli.__all__}


@pytest.mark.parametrize("file", FILES, ids=lambda file: file.name)
def test_a_tools_own_file_uses_only_the_public_api(file):
    assert internal_imports(file.read_text()) == set()


@pytest.mark.parametrize(
    "source",
    [
        "import agent_cli.util.text",
        "from agent_cli.util import text",
        "from agent_cli import tool, util",
        "def f():\n    from agent_cli.util.text import suggest",
    ],
)
def test_every_form_of_internal_import_is_noticed(source):
    assert len(internal_imports(source)) == 1
