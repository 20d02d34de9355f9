"""A new bundled tool touches only its own file, so that file must say all about it."""

import pytest

from agent_cli.tooling.toolbox import load_toolbox, toolbox_names


@pytest.mark.parametrize("name", toolbox_names())
def test_a_file_holds_the_tool_of_its_name_and_those_that_come_with_it(name):
    tools = load_toolbox([name], pytest.fail)
    assert [tool.name for tool in tools if tool.comes_with != name] == [name]
    assert all(tool.mutates is not None and tool.description for tool in tools)
