"""Plugins that need packages. pip really runs, on wheels that the tests build."""

import zipfile

import pytest

from agent_cli.tooling.plugins.packages import PackageError, read_header


def header(*requirements):
    listed = ", ".join(f'"{each}"' for each in requirements)
    return f"# /// script\n# dependencies = [{listed}]\n# ///\n"


def plugin(name, *requirements, module="heronlib"):
    body = f"@tool(mutates=False)\ndef {name}() -> str:\n    return {module}.VERSION\n"
    return f"{header(*requirements)}import {module}\nfrom agent_cli import tool\n{body}"


@pytest.fixture
def publish(agent, tmp_path_factory):
    """Adds a wheel to the only index that pip sees."""
    index = tmp_path_factory.mktemp("index")
    agent.env |= {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(index)}

    def publish(name, version, *needs):
        info = f"{name}-{version}.dist-info"
        metadata = [f"Name: {name}", f"Version: {version}", *(f"Requires-Dist: {n}" for n in needs)]
        file = index / f"{name}-{version}-py3-none-any.whl"
        with zipfile.ZipFile(file, "w") as wheel:
            wheel.writestr(f"{name}.py", f"VERSION = {version!r}\n")
            wheel.writestr(f"{info}/METADATA", "\n".join(["Metadata-Version: 2.1", *metadata, ""]))
            wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
            wheel.writestr(f"{info}/RECORD", "")
        return file

    publish("heronlib", "1.0")
    publish("heronlib", "2.0")
    return publish


def write(agent, name, *requirements, **options):
    (agent.home / "tools" / f"{name}.py").write_text(plugin(name, *requirements, **options))


def installed(agent):
    return [path.name for path in agent.home.rglob("*.dist-info")]


def test_a_plugin_waits_for_its_packages_and_their_dependencies(agent, publish):
    publish("egretlib", "1.0", "heronlib<2")
    write(agent, "birds", "egretlib")
    assert "it needs egretlib. Run `agent tools install`." in agent("tools", "list").err
    refused = agent("tools", "install")
    assert (refused.code, "egretlib" in refused.err, installed(agent)) == (2, True, [])
    assert agent("tools", "install", "--yes").code == 0
    assert agent("tools", "run", "birds").json == "1.0"
    assert "Nothing is missing" in agent("tools", "install").err


def test_what_agent_has_needs_no_install(agent):
    write(agent, "birds", "agent-cli", "pydantic>=2", "never; os_name == 'nt'", module="pydantic")
    assert agent("tools", "run", "birds").json.startswith("2.")


def test_a_version_that_agent_cannot_share_is_refused(agent, publish):
    publish("pydantic", "1.0")
    write(agent, "birds", "pydantic<2", module="pydantic")
    outcome = agent("tools", "install", "--yes")
    assert (outcome.code, "pydantic<2" in outcome.err, installed(agent)) == (1, True, [])


def test_of_two_plugins_that_conflict_the_later_is_left_out(agent, publish):
    write(agent, "first", "heronlib==1.0")
    write(agent, "second", f"heronlib @ {publish('heronlib', '2.0').as_uri()}")
    assert agent("tools", "install", "--yes").code == 1
    outcome = agent("tools", "run", "first")
    assert outcome.json == "1.0"
    assert "second.py did not load: it needs heronlib==2.0, and an earlier plugin" in outcome.err


def test_an_earlier_plugin_moves_to_a_version_that_suits_both(agent, publish):
    write(agent, "first", "heronlib")
    agent("tools", "install", "--yes")
    write(agent, "second", "heronlib<2")
    assert agent("tools", "install", "--yes").code == 0
    assert [agent("tools", "run", name).json for name in ("first", "second")] == ["1.0", "1.0"]


def test_an_untrusted_project_gets_nothing_and_a_named_file_its_own_advice(agent, publish):
    (tools := agent.cwd / ".agent" / "tools").mkdir(parents=True)
    (tools / "birds.py").write_text(plugin("birds", "heronlib"))
    assert "agent trust" in agent("tools", "install", "--yes").err
    assert installed(agent) == []
    (agent.cwd / "own.py").write_text(plugin("own", "heronlib"))
    outcome = agent("tools", "list", "--tools", "own.py")
    assert (outcome.code, "agent tools install --tools /" in outcome.err) == (2, True)


def test_add_shows_the_file_asks_once_and_runs_none_of_it(agent, publish):
    source = plugin("birds", "heronlib") + "open('ran', 'w')  # \x1b[2K\u202e\n"
    (agent.cwd / "birds.py").write_text(source)
    for answer, code in [("", 1), ("y", 0)]:
        assert not (agent.home / "tools" / "birds.py").exists()
        terminal = agent.on_terminal("tools", "add", "birds.py")
        terminal.wait(r"\x1b[2K\u202e")
        terminal.wait("Add it and install them?")
        terminal.type(f"{answer}\r")
        assert terminal.exit_code() == code
    assert not (agent.cwd / "ran").exists()
    assert agent("tools", "run", "birds").json == "2.0"


@pytest.mark.parametrize(
    ("name", "source", "complaint"),
    [
        ("sample_tools.py", "", "exists already"),
        ("page.py", "<!DOCTYPE html>", "the raw file"),
        ("notes.txt", "", "name of a plugin"),
        ("odd.py", header("--index-url=x"), "is no requirement"),
        ("long.py", "#" * 1_000_001, "too many to read"),
    ],
    ids=range(5),
)
def test_add_refuses_and_changes_nothing(agent, name, source, complaint):
    (agent.cwd / name).write_text(source)
    before = {path: path.read_bytes() for path in (agent.home / "tools").iterdir()}
    outcome = agent("tools", "add", name, "--yes")
    assert (outcome.code, complaint in outcome.err) == (2, True)
    assert {path: path.read_bytes() for path in (agent.home / "tools").iterdir()} == before


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_a_header_is_read_however_it_was_saved(encoding, line_end):
    source = (header("a>=1", "b[x]") + "# A comment.\n").replace("\n", line_end).encode(encoding)
    assert list(map(str, read_header(source).requirements)) == ["a>=1", "b[x]"]


@pytest.mark.parametrize(
    ("source", "complaint"),
    [
        (header("a") + "\n" + header("b"), "two of them"),
        ("# /// script\n# dependencies = 'a'\n# ///\n", "list of strings"),
        ("# /// script\n# dependencies = [\n# ///\n", "header is wrong"),
        ("# /// script\n# requires-python = '<3'\n# ///\n", "needs Python <3"),
    ],
)
def test_a_wrong_header_is_named(source, complaint):
    with pytest.raises(PackageError, match=complaint):
        read_header(source.encode())
