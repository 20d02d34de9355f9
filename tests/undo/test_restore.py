"""Undo loses nothing, also when it fails, and `agent undo` says what it did."""

import errno
import os

import pytest

from agent_cli.errors import AgentError, UsageError
from agent_cli.terminal.undo import undo
from agent_cli.undo import recorder, turn_lock
from agent_cli.undo.checkpoints import Checkpoints
from tests.undo.undo_project import tick


@pytest.fixture
def fail_to_write(monkeypatch):
    """Makes the files of the names in this set fail as on a full disk."""
    names = set()
    real_replace = os.replace

    def replace(source, target):
        if os.fsdecode(target).rpartition("/")[2] in names:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        real_replace(source, target)

    monkeypatch.setattr(os, "replace", replace)
    return names


@pytest.mark.parametrize(
    ("script", "copy", "content"),
    [
        ("cp logs/a.log backup; echo new > logs/a.log", "backup", "old\n"),
        ("mv logs/a.log a", "a", "old\n"),
        ("mkdir new; mv ../outside/crlf new", "new/crlf", "theirs\n"),
    ],
)
def test_what_may_be_the_last_copy_is_kept_where_the_plan_says(repository, script, copy, content):
    repository.turn(script)
    assert (repository.undo().copies / copy).read_text() == content


def test_a_file_outside_the_project_is_kept_too(plain):
    path = plain.root.parent / "elsewhere"
    plain.turn(f"echo new > {path}", path)
    (copy,) = plain.undo().copies.rglob("elsewhere")
    assert copy.read_text() == "new\n"


def test_a_second_undo_of_a_turn_overwrites_no_copy(repository):
    repository.turn("echo two > a")
    copies = repository.undo().copies
    (copies / "a").write_text("edited")
    repository.undo(redo=True)
    repository.undo()
    assert {file.read_text() for file in copies.iterdir()} == {"edited", "two\n"}


def test_copies_outlive_a_temporary_store(repository, home, tmp_path):
    store = tmp_path / "temporary/checkpoints"
    repository.checkpoints = Checkpoints(repository.environment, repository.root, store, print)
    repository.turn("echo two > a")
    assert repository.undo().copies.is_relative_to(home)


def test_ignored_files_that_moved_with_their_directory_stay(repository, monkeypatch):
    monkeypatch.setattr(turn_lock, "CLOCK_TOLERANCE_SECONDS", 0)
    repository.user("echo src/uploads >> .gitignore; mkdir src/uploads; echo jpg > src/uploads/1")
    repository.turn("mv src server")
    plan = repository.undo()
    assert "older than the turn" in plan.left_alone["server/uploads/1"]
    assert repository.read("server/uploads/1") == "jpg\n"
    assert repository.read("src/deep/code") == "code\n"
    assert not (repository.root / "server/deep").exists()


def test_a_rename_leaves_no_copy(repository):
    repository.turn("mv src server; chmod +x a")
    assert repository.undo().copies is None


def test_a_small_file_that_grew_past_the_limit_is_restored(repository, monkeypatch):
    size = 11_000_000
    monkeypatch.setattr(recorder, "MAX_UNIGNORED_BYTES", size - 1)
    repository.turn(f"head -c {size} /dev/zero > a")
    plan = repository.undo()
    assert repository.read("a") == "one\n"
    assert (plan.copies / "a").stat().st_size == size
    assert repository.warnings == []
    assert list(repository.undo(redo=True).left_alone) == ["a"]


def test_a_failed_undo_is_finished_by_the_next(repository, fail_to_write, capsys):
    first = repository.turn("echo good > b")
    before = repository.files()
    repository.turn("echo bad | tee a src/crlf; chmod 500 src")
    fail_to_write.add("crlf")
    for _ in range(2):
        assert undo(yes=True, redo=False, environment=repository.environment) == 1
        assert "Could not change src/crlf: no space left" in capsys.readouterr().out
    fail_to_write.clear()
    assert repository.undo([first]).resumes
    assert repository.files() == before
    assert repository.checkpoints.take_notice("talk").endswith("a, src, src/crlf.")
    assert repository.undo().restored == ["b"]


def test_redo_takes_back_a_failed_undo(repository, fail_to_write):
    repository.turn("echo two | tee a b")
    after = repository.files()
    fail_to_write.add("b")
    assert repository.checkpoints.apply(repository.checkpoints.plan()).failed
    fail_to_write.clear()
    repository.undo(redo=True)
    assert repository.files() == after


def test_a_turn_after_a_failed_undo_is_undone_first(repository, fail_to_write):
    before = repository.files()
    repository.turn("echo two > a")
    fail_to_write.add("a")
    assert repository.checkpoints.apply(repository.checkpoints.plan()).failed
    fail_to_write.clear()
    repository.turn("echo two > b")
    assert repository.undo().restored == ["b"]
    repository.undo()
    assert repository.files() == before


def test_one_plan_covers_several_checkpoints_and_changes_nothing_until_applied(repository):
    before = repository.files()
    ids = [repository.turn("echo two > a; touch new"), repository.turn("echo three > a; rm b")]
    after = repository.files()
    plan = repository.checkpoints.plan(ids)
    assert plan.restored == ["a", "b"]
    assert repository.files() == after
    assert repository.checkpoints.take_notice("talk", ids) == ""
    assert repository.undo(ids) == plan
    assert repository.files() == before
    assert repository.checkpoints.plan() is None


def test_the_users_edits_between_calls_are_not_undone(repository):
    checkpoint = repository.checkpoints.begin("talk")
    repository.call(checkpoint, "echo model >> a", "a")
    repository.user("echo user | tee -a a b mine")
    repository.call(checkpoint, "echo model >> b", "b")
    repository.call(checkpoint, "rm link")
    tick()
    checkpoint.finish()
    plan = repository.undo()
    assert plan.restored == ["b", "link"]
    assert list(plan.left_alone) == ["a", "mine"]
    assert repository.read("b") == "one\nuser\n"


def test_the_command_lists_the_files_and_needs_a_yes(plain, capsys):
    plain.turn("echo two > a", "a")
    with pytest.raises(UsageError, match="--yes"):
        undo(yes=False, redo=False, environment=plain.environment)
    assert capsys.readouterr().out.startswith("restore  a\n")
    assert plain.read("a") == "two\n"
    assert undo(yes=True, redo=False, environment=plain.environment) == 0
    assert plain.read("a") == "one\n"
    (copies,) = plain.store.with_name("undone").iterdir()
    assert str(copies) in capsys.readouterr().out
    with pytest.raises(AgentError, match="covers the file tools and the sandbox"):
        undo(yes=True, redo=False, environment=plain.environment)
