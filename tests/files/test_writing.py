"""The one way in which any tool writes a file."""

import os
from dataclasses import replace

import pytest

from agent_cli import ToolError, tool
from agent_cli.files.atomic import open_real, replace_if_unchanged
from agent_cli.system.environment import Environment
from agent_cli.tooling.context import UNRESTRICTED, CallContext, calling
from agent_cli.tooling.file_writing import preview_bytes, write_bytes
from agent_cli.tooling.toolbox import BUNDLED


@tool(writes="path", preview=lambda path, content: preview_bytes(path, content.encode()))
def save(path: str, content: str) -> str:
    """Save bytes."""
    return write_bytes(path, content.encode())


@pytest.fixture(params=["write_file", "save"])
def write(request, call):
    call.tools["save"] = replace(save, source=BUNDLED)
    return lambda path, content="new": call(request.param, path=path, content=content)


def test_a_write_is_approved_and_stays_in_bounds(write, call, work):
    assert write("a/b") == "Wrote a/b." and (work / "a/b").read_text() == "new"
    assert "outside" in write("../c")["error"] and len(call.questions) == 1


def test_a_change_that_the_model_has_not_seen_is_kept(write, work):
    write("a")
    (work / "a").write_text("the user's")
    assert "has changed" in write("a", "newer")["error"]
    assert (work / "a").read_text() == "the user's"


@pytest.mark.skipif(os.geteuid() != 0, reason="Only root can give a file away.")
def test_the_owner_is_kept(write, work):
    (work / "a").write_text("old")
    os.chown(work / "a", 1234, 5678)
    write("a")
    assert ((work / "a").stat().st_uid, (work / "a").stat().st_gid) == (1234, 5678)


@pytest.mark.skipif(os.geteuid() != 0, reason="Only root can give a file away.")
def test_who_may_not_give_a_file_away_writes_it_in_place(write, work, monkeypatch):
    def refuse(*arguments):
        raise PermissionError

    (work / "a").write_text("old and long")
    os.chown(work / "a", 1234, 5678)
    monkeypatch.setattr(os, "fchown", refuse)
    write("a")
    assert (work / "a").stat().st_uid == 1234
    assert [(file.name, file.read_text()) for file in work.iterdir()] == [("a", "new")]


def test_bytes_may_replace_a_binary_file_and_text_may_not(call, work):
    call.tools["save"] = replace(save, source=BUNDLED)
    (work / "a").write_bytes(bytes(100))
    assert "binary" in call("write_file", path="a", content="new")["error"]
    assert call("save", path="a", content="new") == "Wrote a."
    assert call.questions[0].preview == "Replaces a (100 bytes) with 3 bytes."


def test_a_link_that_is_made_after_the_check_is_not_followed(work):
    (work / "hooks").mkdir()
    checked = replace(UNRESTRICTED, real_paths={"out/a": work / "out/a"})
    (work / "out").symlink_to("hooks")
    context = CallContext(environment=Environment.of_process(), restrictions=checked)
    with calling(context), pytest.raises(ToolError, match="became a link"):
        write_bytes("out/a", b"new")
    with pytest.raises(OSError, match="symbolic link"):
        replace_if_unchanged(work / "out/a", None, b"new")
    assert list((work / "hooks").iterdir()) == []
    (work / "hooks/b").touch()
    with pytest.raises(OSError, match="symbolic link"):
        open_real(work / "out/b")
