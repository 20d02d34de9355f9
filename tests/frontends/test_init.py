"""`agent config` for someone who has no config yet."""

import re


def test_a_first_config_is_made_and_its_examples_work(agent):
    config = agent.cwd / "new" / "home" / "config.toml"
    agent.env |= {"AGENT_CLI_HOME": str(config.parent), "EDITOR": "cat", "BRAVE_API_KEY": "k" * 20}
    shown = agent("config")
    assert (shown.code, shown.out) == (0, config.read_text())
    _, examples = shown.out.split("\n\n", 1)
    config.write_text(re.sub("(?m)^# ", "", examples))
    listed = agent("tools", "list").out
    assert all(name in listed for name in ("run_shell", "search_web", "count_lines"))
