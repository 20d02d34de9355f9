import os

from tests.support.replies import calls, text

HEAD = "from agent_cli import tool\n"


def names(outcome):
    return {row["name"] for row in outcome.json}


def test_a_broken_plugin_costs_only_itself(agent):
    for name, source in {
        "syntax": "def (",
        "needy": "import not_installed_anywhere",
        "leaver": "import sys\nsys.exit(1)",
        "positional": HEAD + "@tool\ndef f(a, /): pass",
    }.items():
        (agent.home / "tools" / f"{name}.py").write_text(source)
    outcome = agent("tools", "list", "--json")
    assert "double" in names(outcome)
    for expected in ("syntax.py", "needs not_installed_anywhere", "SystemExit: 1 (line 2)", "'a'"):
        assert expected in outcome.err


def test_each_directory_has_its_own_helpers(agent):
    for word in ("one", "two"):
        (folder := agent.cwd / word).mkdir()
        (folder / "_workdir.py").write_text(f"WORD = {word!r}")
        source = f"{HEAD}from _workdir import WORD\n@tool\ndef {word}(): return WORD"
        (folder / "json.PY").write_bytes(source.replace("\n", "\r\n").encode("utf-8-sig"))
    for word in ("one", "two"):
        assert agent("tools", "run", "--tools", "one", "--tools", "two", word).json == word


def test_the_working_directory_is_not_loaded(agent):
    (agent.cwd / "tools").mkdir()
    (agent.cwd / "tools" / "extra.py").write_text(HEAD + "@tool\ndef extra(): pass")
    assert "extra" not in names(agent("tools", "list", "--json"))


def test_an_installed_package_offers_tools(agent):
    (info := agent.cwd / "acme-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: acme\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[agent_cli.tools]\nacme = acme_tools\nbad = missing\n")
    (agent.cwd / "acme_tools.py").write_text(HEAD + "@tool\ndef acme(): return 1")
    agent.env["PYTHONPATH"] = os.fspath(agent.cwd)
    outcome = agent("tools", "run", "acme")
    assert (outcome.json, "needs missing" in outcome.err) == (1, True)


def test_a_plugin_can_use_all_of_the_openai_sdk(agent, endpoint):
    (agent.home / "tools" / "sdk.py").write_text(
        f"""{HEAD}
@tool
def nested():
    import openai
    from openai.types import Model
    client = openai.OpenAI(base_url={endpoint.url!r}, api_key="x")
    chunks = client.chat.completions.create(
        model="m", messages=[{{"role": "user", "content": "Hi"}}], stream=True
    )
    said = "".join(chunk.choices[0].delta.content or "" for chunk in chunks)
    return [said, Model.__name__, openai.types.responses.Response.__name__]
"""
    )
    endpoint.play(calls(("nested", {})), text("Inner."), text("Done."))
    agent("ask", "go")
    assert endpoint.results == [["Inner.", "Model", "Response"]]


def test_sources_that_clash_get_a_prefix_and_one_that_fails_costs_only_itself(agent):
    agent.configure('[commands]\ndouble = "echo {x}"\nbroken = "no-such-program"')
    outcome = agent("tools", "list", "--json")
    assert {"double", "double_double"} <= names(outcome)
    assert (outcome.code, "no-such-program" in outcome.err) == (0, True)
    assert agent("tools", "list", "--sqlite", "missing.db").code == 2
