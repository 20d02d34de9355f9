import pytest

from tests.support.replies import text


@pytest.mark.parametrize("command", ["ask", "chat", "eval", "serve http", "tools run"])
def test_the_help_fits_a_screen_and_points_to_the_whole(agent, command):
    short, whole = (agent(*command.split(), flag).out for flag in ("--help", "--help-all"))
    assert len(short.splitlines()) <= 40
    assert "--help-all" in short
    assert ("--wire" in short, "--wire" in whole) == (False, True)


@pytest.mark.parametrize("prompt_first", [False, True])
def test_a_pattern_that_the_shell_expanded_attaches_every_file(agent, endpoint, prompt_first):
    names = ["a.txt", "b c.txt", "d.md"]
    for name in names:
        (agent.cwd / name).write_text(f"Inside {name}")
    endpoint.play(text("Hi."))
    words = ["Sum up.", "-a", *names] if prompt_first else ["-a", *names, "Sum up."]
    assert agent("ask", *words).code == 0
    assert all(f"Inside {name}" in endpoint.contents("user")[0] for name in names)


@pytest.mark.parametrize(("flag", "suffix"), [("--tools", "py"), ("--sqlite", "db")])
def test_several_paths_after_another_flag_do_not_join_the_prompt(agent, endpoint, flag, suffix):
    names = [f"a.{suffix}", f"b.{suffix}"]
    for name in names:
        (agent.cwd / name).touch()
    outcome = agent("ask", flag, *names, "Sum up.")
    assert (outcome.code, names[1] in outcome.err, endpoint.bodies) == (2, True, [])


def test_two_sources_of_one_name_are_refused(agent):
    for year in ("2025", "2026"):
        (agent.cwd / year / "notes").mkdir(parents=True)
    outcome = agent("ask", "--docs", "2025/notes", "--docs", "2026/notes", "go")
    assert (outcome.code, "'notes'" in outcome.err) == (2, True)


def test_config_opens_a_broken_file_in_the_editor(agent):
    config = agent.home / "config.toml"
    config.write_text("[broken\n")
    assert agent("config", "--path").out == f"{config}\n"
    agent.env["EDITOR"] = "sed -i s/broken/chat]/"
    assert agent("config").code == 0
    assert config.read_text() == "[chat]\n"
