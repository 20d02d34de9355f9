"""Each guard holds where it meets another feature."""

import sqlite3
import subprocess
from contextlib import closing

import pytest

from tests.support.hooked_project import HookedProject, deciding, hooks, shell
from tests.support.replies import Raw, calls, delta, ending, text

KEY = "sk-madeup-0123456789abcdefXYZ"
DIRECTORY_TOOLS = """
import shutil

from agent_cli import tool, working_directory

@tool(reads="folder", mutates=False)
def pack(folder: str) -> str:
    \"""Join a directory's files.\"""
    return "".join(each.read_text() for each in (working_directory() / folder).iterdir())

@tool(writes="folder")
def wipe(folder: str) -> None:
    \"""Remove a directory.\"""
    shutil.rmtree(working_directory() / folder)
"""


@pytest.fixture
def project(tmp_path, home, endpoint):
    made = HookedProject(tmp_path, home, endpoint)
    made.write({"private/card.txt": "HERON"})
    return made


@pytest.fixture
def keyed(agent):
    agent.env["AGENT_CLI_API_KEY"] = KEY
    return agent


def statuses(agent, endpoint, wanted, *flags):
    endpoint.play(calls(*wanted), text("Done."))
    return [call["status"] for call in agent("ask", "--json", *flags, "go").json["tool_calls"]]


@pytest.mark.parametrize(
    ("files", "flags"),
    [
        ({}, ["--deny", "read_file(private/**)"]),
        ({".agent/config.toml": 'deny = ["read_file(./private/card.txt)"]'}, []),
        ({".claude/settings.json": {"permissions": {"deny": ["Read(/private/**)"]}}}, []),
    ],
)
def test_a_rule_keeps_its_place_after_a_resume_in_another_project(
    project, agent, endpoint, tmp_path_factory, files, flags
):
    project.write(files)
    assert agent("ask", "--name", "kept", *flags, "go").code == 0
    read = [("read_file", {"path": str(project.root / "private/card.txt")})]
    resume = ["--resume", "kept", "--add-dir", str(project.root)]
    for _ in range(2):
        agent.cwd = tmp_path_factory.mktemp("elsewhere")
        assert statuses(agent, endpoint, read, *resume) == ["denied"]
    assert statuses(agent, endpoint, read, *resume, "--reset") == ["ok"]


def test_a_plugin_gets_no_directory_that_a_rule_covers_whole(project, agent, endpoint, home):
    (home / "tools" / "directories.py").write_text(DIRECTORY_TOOLS)
    project.write({"open/a.txt": "a"})
    wanted = [(name, {"folder": each}) for each in ("private", "open") for name in ("pack", "wipe")]
    rules = ["--deny", "read_file(private/**)", "--deny", "write_file(private/**)"]
    assert statuses(agent, endpoint, wanted, "--yes", *rules) == ["denied", "denied", "ok", "ok"]


@pytest.mark.parametrize("is_repository", [True, False])
def test_undo_restores_what_a_declared_directory_held(
    agent, endpoint, home, tmp_path, is_repository
):
    (home / "tools" / "directories.py").write_text(DIRECTORY_TOOLS)
    if is_repository:
        subprocess.run(["git", "init", "-q"], cwd=tmp_path, check=True)
    (tmp_path / ".gitignore").write_text("out\n")
    file = tmp_path / "out" / "deep" / "report.txt"
    file.parent.mkdir(parents=True)
    file.write_text("the only copy")
    assert statuses(agent, endpoint, [("wipe", {"folder": "out"})], "--yes") == ["ok"]
    assert agent("undo", "--yes").code == 0
    assert file.read_text() == "the only copy"


@pytest.mark.parametrize(
    ("hook", "instead"),
    [
        (deciding(updatedToolOutput={"stdout": "[masked]", "stderr": ""}), "[masked]"),
        (deciding(updatedToolOutput="[masked]"), "[masked]"),
        ("redactor-that-is-missing", "withheld"),
    ],
)
def test_a_hook_redacts_the_output_of_a_stopped_command(project, agent, endpoint, hook, instead):
    project.install(hooks("PostToolUse", hook))
    wanted = [shell("cat private/card.txt; sleep 60", timeout=1)]
    assert statuses(agent, endpoint, wanted, "--toolbox", "work", "--yes") == ["error"]
    assert instead in project.sent()
    assert "HERON" not in project.sent()


def test_no_cut_leaves_a_part_of_a_key(project, keyed, endpoint):
    lines = ["x" * length + KEY + "y" * 400 for length in (180, 280)]
    project.write({"wide.txt": "\n".join(lines), "one.txt": "x" * 7980 + KEY + "y" * 9000})
    with closing(sqlite3.connect(project.root / "logs.db")) as database, database:
        database.execute("CREATE TABLE log (line)")
        database.execute("INSERT INTO log VALUES (?)", [(KEY + " ") * 1000])
    keyed.configure("max_result_bytes = 10000")
    wanted = [
        ("search_files", {"pattern": "^x", "path": "wide.txt"}),
        ("edit_file", {"path": "wide.txt", "old_text": lines[0][:185] + "z", "new_text": ""}),
        ("read_file", {"path": "one.txt"}),
        ("logs_query", {"sql": "SELECT line FROM log"}),
    ]
    flags = ["--toolbox", "work", "--sqlite", "logs.db", "--yes"]
    assert statuses(keyed, endpoint, wanted, *flags) == ["ok", "error", "ok", "ok"]
    assert [each for each in endpoint.contents("tool") if KEY[:8] in each] == []


@pytest.mark.parametrize("flags", [[], ["--live"], ["--json"], ["--each"]])
def test_a_key_in_the_answer_is_masked(keyed, endpoint, flags):
    pieces = [f"It is {KEY[:12]}", f"{KEY[12:]}, not sk-"]
    endpoint.play(Raw([*(delta(content=piece) for piece in pieces), ending()]))
    assert "It is [key removed], not sk-" in keyed("ask", *flags, "go", stdin=b"row\n").out


@pytest.mark.parametrize("name", ["out.csv", "out.jsonl"])
def test_a_batch_saves_no_key_and_still_knows_its_rows(keyed, endpoint, tmp_path, name):
    endpoint.play(text(f"Refused: {KEY}"))
    for _ in range(2):
        assert keyed("ask", "--each", "--output", name, stdin=f"401 {KEY}\n".encode()).code == 0
        saved = (tmp_path / name).read_text()
        assert (saved.count("[key removed]"), KEY in saved) == (2, False)
    assert len(endpoint.bodies) == 1
