"""Files that earlier releases wrote must open in this one.

`released/1-ask` and `released/1-chat` were written by 8eb9381. Beside each is what that release
exported, and what it sent when asked for "More". Each directory was written by the release of
its name. There, `config.init.toml` is the `config.auto.toml` that `agent init` made.
"""

import csv
import json
import shutil
import sqlite3
import subprocess
from contextlib import closing
from hashlib import sha256
from pathlib import Path

import pytest

from agent_cli.config import file
from agent_cli.config.resolve import Overrides, resolve
from tests.storage.released_project import (
    BATCH,
    BATCH_INPUT,
    FILES,
    ORIGINAL_ROOTS,
    RECORDED_RUNS,
    TRUSTED_FILES,
    TRUSTED_GROUPS,
    write_files,
)
from tests.support.replies import calls, text

RELEASED = Path(__file__).with_name("released")

each_release = pytest.mark.parametrize("release", ORIGINAL_ROOTS)


@pytest.fixture
def install(agent):
    def copy(name):
        (agent.home / "conversations").mkdir()
        saved = agent.home / "conversations/a1.jsonl"
        saved.write_bytes((RELEASED / f"{name}.jsonl").read_bytes())
        return saved

    return copy


@pytest.mark.parametrize("name", ["1-ask", "1-chat"])
def test_version_1_opens_whole_and_continues_in_the_same_file(agent, endpoint, install, name):
    saved = install(name)
    expected = json.loads((RELEASED / f"{name}.expected.json").read_text())
    before = saved.read_bytes()
    exported = agent("conversations", "export", "--format", "json").json["messages"]
    assert len(exported) == len(expected["exported"])
    for now, then in zip(exported, expected["exported"], strict=True):
        assert now.pop("usage", {}).items() >= then.pop("usage", {}).items()
        assert now.items() >= then.items()
    endpoint.play(text("Fine."))
    assert agent("ask", "-c", "More").err == ""
    assert endpoint.messages[1:] == expected["sent"]
    assert agent("ask", "-c", "Still more").err == ""
    assert endpoint.messages[1:-2] == expected["sent"]
    assert (agent.saved(), saved.read_bytes().startswith(before)) == ([saved], True)


def test_version_1_with_an_unfinished_line_a_summary_and_a_signature(agent, endpoint, install):
    install("1-torn")
    endpoint.play(text("Hi."))
    assert agent("ask", "--resume", "a1", "--fork", "More").err == ""
    assert [m["role"][0] for m in endpoint.messages] == list("suauatau")
    assert endpoint.messages[0]["content"] == "Be brief."
    assert endpoint.messages[3]["content"][1]["image_url"]["url"] == "data:image/png;base64,AA=="
    assert endpoint.messages[4]["reasoning_content"] == "Use the tool."
    assert endpoint.messages[4]["tool_calls"][0]["thought_signature"] == "signed"


def test_a_conversation_with_no_endpoint_resumes_on_the_chats_endpoint(agent, endpoint, install):
    install("1-torn")
    endpoint.play(text("Hi."))
    chat = agent.chat("--base-url", endpoint.url.replace("127.0.0.1", "localhost"))
    chat.send("/resume a1", until="Resumed")
    chat.send("More", until="tok/s")
    assert endpoint.headers[-1]["host"].startswith("localhost")


@pytest.fixture
def shop(agent):
    write_files(agent.cwd, FILES)
    return agent.cwd


def relocate(release, name, root):
    """The text of a released file, as if it had been written for another directory."""
    return (RELEASED / release / name).read_text().replace(ORIGINAL_ROOTS[release], str(root))


@each_release
def test_version_2_opens_whole_and_continues_in_the_same_file(agent, endpoint, shop, release):
    saved = agent.home / "conversations/a1.jsonl"
    saved.parent.mkdir()
    before = relocate(release, "conversation.jsonl", shop)
    saved.write_text(before)
    exported = agent("conversations", "export", "--format", "json").json["messages"]
    expected = json.loads(relocate(release, "conversation.exported.json", shop))
    for now, then in zip(exported, expected, strict=True):
        assert now.items() >= then.items()
    assert agent("conversations", "--json").json[0]["status"] == "done"
    endpoint.play(text("Fine."))
    assert agent("ask", "-c", "--here", "More").out == "Fine.\n"
    assert len(endpoint.messages) == len(exported) + 2
    assert endpoint.contents("system") == [json.loads(before.splitlines()[1])["system"]]
    assert agent.saved() == [saved]
    assert saved.read_text().startswith(before)


def fingerprint(files, root):
    """It covers real paths, so a trust record cannot just be copied."""
    digests = {
        name: f"{sha256(content.encode()).hexdigest()} {root}/{name}"
        for name, content in files.items()
    }
    return sha256(json.dumps(digests, sort_keys=True).encode()).hexdigest()


def trust(agent, release, *groups):
    """Write the files, and the release's trust in them."""
    record = relocate(release, "trust.json", agent.cwd)
    for files in groups:
        write_files(agent.cwd, files)
        original = fingerprint(files, ORIGINAL_ROOTS[release])
        assert original in record
        record = record.replace(original, fingerprint(files, agent.cwd))
    write_files(agent.home, {f"trust/{sha256(bytes(agent.cwd)).hexdigest()}": record})


@pytest.mark.parametrize(
    ("release", "groups"), [("34c0173", [TRUSTED_FILES]), ("a8531be", TRUSTED_GROUPS.values())]
)
def test_trust_holds_until_the_project_changes(agent, endpoint, shop, release, groups):
    trust(agent, release, *groups)
    endpoint.play(text("Hi."))
    agent("ask", "go")
    assert "stock" in endpoint.tools
    assert endpoint.bodies[-1]["temperature"] == 0.25
    write_files(shop, {".agent/config.toml": "temperature = 1\n"})
    assert "agent trust" in agent("ask", "go").err
    assert "stock" not in endpoint.tools or len(endpoint.bodies) == 1  # It stops if a hook is lost.


@pytest.fixture
def sale(agent, shop):
    """In a8531be, an agent changed files in the sandbox. A second turn's file was undone."""
    subprocess.run(["git", "init", "--quiet"], cwd=shop, check=True)
    trust(agent, "a8531be", *TRUSTED_GROUPS.values())
    write_files(shop, {"prices.txt": "tea 5\n", "new.txt": "new\n"})
    (shop / "docs/hours.txt").unlink()
    for name in ("prices.txt", "new.txt"):
        (shop / name).chmod(0o644)
    dump = (RELEASED / "a8531be/checkpoints.sql").read_text()
    dump = dump.replace(ORIGINAL_ROOTS["a8531be"].encode().hex().upper(), bytes(shop).hex())
    store = agent.home / "checkpoints" / f"{sha256(bytes(shop)).hexdigest()[:24]}.sqlite"
    store.parent.mkdir()
    with closing(sqlite3.connect(store)) as database:
        database.executescript(dump)
        (id,) = database.execute("SELECT conversation FROM turns").fetchone()
    saved = relocate("a8531be", "agent-conversation.jsonl", shop)
    write_files(agent.home, {f"conversations/{id}.jsonl": saved})


@pytest.mark.skipif(not shutil.which("bwrap"), reason="needs bubblewrap")
def test_a_conversation_keeps_its_agent_and_sandbox_and_hears_of_an_undo(agent, endpoint, sale):
    assert agent("conversations", "--json").json[0]["agent"] == "clerk"
    outside = agent.home / "outside"
    wanted = [("run_shell", {"command": f"touch {outside}"}), ("echo", {"text": "a"})]
    endpoint.play(calls(*wanted), text("No."))
    result = agent("ask", "-c", "--toolbox", "run_shell", "--json", "More").json
    assert [call["status"] for call in result["tool_calls"]] == ["ok", "denied"]
    assert (result["warnings"], outside.exists()) == ([], False)
    assert "later.txt" in endpoint.contents("user")[-1]
    assert "We close at six." in endpoint.contents("user")[-1]


def test_checkpoints_are_redone_and_undone(agent, shop, sale):
    assert agent("undo", "--redo", "--yes").code == 0
    assert (shop / "later.txt").read_text() == "later\n"
    assert [agent("undo", "--yes").code for _ in range(2)] == [0, 0]
    assert {name: (shop / name).read_text() for name in FILES} == FILES
    assert not (shop / "later.txt").exists() and not (shop / "new.txt").exists()


@each_release
def test_a_saved_rule_still_allows_its_tool(agent, endpoint, shop, release):
    (agent.home / "config.auto.toml").write_text(relocate(release, "config.auto.toml", shop))
    endpoint.play(calls(("touch", {"file": "made"})), text("Done."))
    agent("ask", "go")
    assert (shop / "made").exists()


@pytest.mark.parametrize("release", ["8eb9381", *ORIGINAL_ROOTS])
def test_a_config_still_loads(home, release):
    shutil.copy(RELEASED / release / "config.example.toml", home / "config.toml")
    shutil.copy(RELEASED / release / "config.init.toml", home / "config.auto.toml")
    config = file.load()
    settings = {name: resolve(config, Overrides(name)) for name in config.profiles}
    assert settings["mine"].llm.endpoint.base_url == "http://127.0.0.1:35269/v1"
    assert settings["office"].llm.facts.context_window == 128_000


@pytest.mark.parametrize(
    ("release", "by", "group", "requests"),
    [
        ("34c0173", "day", "2026-12-29", 11),
        ("34c0173", "model", "m", 11),
        ("34c0173", "directory", ORIGINAL_ROOTS["34c0173"], 11),
        ("a8531be", "agent", "clerk", 4),
        ("a8531be", "user", "(none)", 4),
    ],
)
def test_usage_is_still_counted(agent, release, by, group, requests):
    usage = (RELEASED / release / "usage.jsonl").read_text()
    write_files(agent.home, {"usage/2026-12.jsonl": usage})
    (row,) = agent("usage", "--by", by, "--json").json
    assert (row[by], row["requests"], row["input_tokens"]) == (group, requests, requests * 50)
    assert row["cost"] == pytest.approx(requests * 0.05)


def replay(agent, release, name, *flags):
    """The run "work" has a call that nobody could approve, and so exits 7."""
    recording = RELEASED / release / f"{name}.recording.jsonl"
    return agent("ask", "--replay", str(recording), *RECORDED_RUNS[name], *flags)


@each_release
@pytest.mark.parametrize(
    ("name", "answer"),
    [("work", "Tea now costs 5."), ("schema", '{"price": 3}'), ("own-system", "Four.")],
)
def test_a_recording_still_replays(agent, endpoint, shop, release, name, answer):
    outcome = replay(agent, release, name)
    assert (outcome.out, endpoint.bodies) == (f"{answer}\n", []), outcome.err
    assert outcome.code == (7 if name == "work" else 0)


@each_release
def test_a_recording_still_replays_in_a_repository(agent, release):
    subprocess.run(["git", "init", "--quiet"], cwd=agent.cwd, check=True)
    agent.cwd /= "shop"
    write_files(agent.cwd, FILES)
    outcome = replay(agent, release, "work")
    assert outcome.code == 7, outcome.err


@pytest.mark.parametrize(
    ("files", "flags", "difference"),
    [
        ({"AGENTS.md": "Answer in Swedish.\n"}, [], "+Answer in Swedish."),
        ({"docs/AGENTS.md": "Keep the docs vague.\n"}, [], "+Keep the docs vague."),
        ({"prices.txt": "tea 3\ncake 9\n"}, [], "+cake 9"),
        ({}, ["--append-system", "Be rude."], "+Be rude."),
        ({}, ["--system", "Be rude."], '+"system": "Be rude.'),
        ({}, ["--allow", "touch"], '+"result": "touched"'),
    ],
)
@each_release
def test_a_real_difference_from_a_recording_is_shown(
    agent, shop, release, files, flags, difference
):
    write_files(shop, files)
    outcome = replay(agent, release, "work", *flags)
    assert outcome.code == 1
    assert difference in outcome.err


@pytest.mark.parametrize("suffix", ["jsonl", "csv"])
@pytest.mark.parametrize("new_column", [False, True])
@each_release
def test_a_half_done_batch_asks_only_for_the_rest(agent, endpoint, release, suffix, new_column):
    output = agent.cwd / f"out.{suffix}"
    output.write_bytes((RELEASED / release / f"half-done.{suffix}").read_bytes())
    records = BATCH_INPUT.replace(b"\n", b",owner\n") if new_column else BATCH_INPUT
    endpoint.play(text("new"))
    assert agent("ask", "--output", output.name, *BATCH, stdin=records).code == 0
    asked = [body["messages"][-1]["content"] for body in endpoint.bodies]
    assert asked == ["Label: refused", "Label: cut", "Label: unpaid", "Label: f"]
    lines = output.read_text().splitlines()
    rows = list(csv.DictReader(lines) if suffix == "csv" else map(json.loads, lines))
    assert [row["answer"] for row in rows] == ["old =a", "new", "old c", "new", "new", "new"]
    # The first release stored nothing that tells its own half answer from one that a user typed.
    assert rows[3].get("earlier_answer") == ("Half an" if release == "34c0173" else None)
    assert all(("owner" in line) == new_column for line in lines)
    assert list(agent.cwd.iterdir()) == [output]
