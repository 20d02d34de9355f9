"""What a checkpoint covers in the sandbox, beside other turns, and when a turn has waited."""

import asyncio
import shutil
import threading
import time
from types import SimpleNamespace

import pytest

from agent_cli.undo import checkpoint as checkpoint_module
from agent_cli.undo import coverage, recorder
from agent_cli.undo.hook import Checkpointing
from tests.undo.undo_project import Project, tick


@pytest.fixture(params=["plain", "repository"])
def project(request):
    return request.getfixturevalue(request.param)


@pytest.mark.parametrize(
    "script",
    ["rm -r build", "echo two > build/a.log", "rm big", "echo more >> big", "mv big build/moved"],
)
def test_the_sandbox_loses_no_ignored_or_large_file(project, script):
    project.sh("mkdir build; echo one > build/a.log; yes | head -c 11000000 > big")
    before = project.files()
    assert project.turn(script, sandboxed=True)
    after = project.files()
    assert project.undo().left_alone == {}
    assert project.files() == before
    project.undo(redo=True)
    assert (project.files(), project.warnings) == (after, [])


def test_an_added_directory_is_covered_in_the_sandbox(plain):
    plain.sh("mkdir ../added; echo one > ../added/a")
    project = Project(plain.root, plain.store, writable=[plain.root.parent / "added"])
    project.turn("rm ../added/a", sandboxed=True)
    project.undo()
    assert project.read("../added/a") == "one\n"


def test_caches_and_packages_are_exempt_and_the_users_files_among_them_are_not(project):
    exempt = ["build/node_modules/a", "build/env/lib/a", "build/target/a", "build/mixed/lib/a"]
    covered = ["build/mixed/notes", "build/venv/a"]
    project.sh(
        f"for name in {' '.join(exempt + covered)}; do mkdir -p ${{name%/*}}; touch $name; done\n"
        "cd build; touch env/pyvenv.cfg mixed/pyvenv.cfg target/CACHEDIR.TAG"
    )
    project.turn(f"rm {' '.join(exempt + covered)}", sandboxed=True)
    assert project.undo().restored == covered


def test_packages_that_git_does_not_ignore_are_covered(repository):
    repository.sh("mkdir node_modules; echo one > node_modules/a")
    repository.turn("rm node_modules/a", sandboxed=True)
    assert repository.undo().restored == ["node_modules/a"]


def test_turns_with_and_without_the_sandbox_take_turns(repository):
    before = repository.files()
    repository.turn("echo two | tee a logs/a.log", sandboxed=True)
    repository.turn("echo three > a")
    repository.turn("rm a logs/a.log", sandboxed=True)
    for _ in range(3):
        repository.undo()
    assert repository.files() == before


def test_the_copy_of_a_large_file_goes_when_nothing_needs_it(plain):
    for _ in range(3):
        plain.user("head -c 300000 /dev/urandom > big")
        plain.turn("true", sandboxed=True)
    assert len(list(plain.store.glob("*.copies/*"))) == 1


@pytest.mark.parametrize(
    ("module", "name", "value", "reason"),
    [
        (recorder, "MAX_SANDBOX_BYTES", 5, "take over"),
        (coverage, "MAX_FILES", 1, "over 1 files"),
        (shutil, "disk_usage", lambda path: SimpleNamespace(free=0), "no room"),
    ],
)
def test_it_says_when_no_copy_can_be_kept(plain, monkeypatch, module, name, value, reason):
    for expected in ("", reason):
        checkpoint = plain.checkpoints.begin(None, sandboxed=True)
        found = checkpoint.why_no_undo()
        checkpoint.finish()
        assert expected in found if expected else found == ""
        plain.sh("echo more >> a")
        monkeypatch.setattr(module, name, value)


def test_a_long_first_checkpoint_is_announced_once(plain, monkeypatch):
    monkeypatch.setattr(recorder, "_NOTICEABLE_FILES", 1)
    monkeypatch.setattr(recorder, "CLOCK_TOLERANCE_SECONDS", 0)
    told = []
    project = Project(plain.root, plain.store, inform=told.append)
    for _ in range(2):
        project.turn("true", sandboxed=True)
    assert len(told) == 1 and "Saving 2 files" in told[0]


def test_a_store_that_cannot_be_made_keeps_no_copy(plain):
    plain.store.write_text("")
    assert "could not be undone" in plain.checkpoints.begin(None, sandboxed=True).why_no_undo()


def test_a_file_that_the_user_adds_during_a_pause_is_not_lost(plain, monkeypatch):
    monkeypatch.setattr(checkpoint_module, "_MIN_PAUSE_SECONDS", 0)
    monkeypatch.setattr(checkpoint_module, "_MIN_PAUSE_IN_SCANS", 0)
    checkpoint = plain.checkpoints.begin(None, sandboxed=True)
    plain.call(checkpoint, "echo two > b")
    plain.user("echo mine | tee a new")
    plain.call(checkpoint, "rm a new")
    checkpoint.finish()
    plain.undo()
    assert [plain.read(name) for name in ("a", "b", "new")] == ["mine\n", "one\n", "mine\n"]


@pytest.mark.parametrize("script", ["rm logs/a.log", "echo two > logs/a.log"])
def test_an_undo_of_what_was_not_recorded_spares_the_turn_before(project, script):
    project.sh("mkdir -p logs; echo one > logs/a.log")
    project.turn("echo two > a", "a")
    tick()
    assert project.turn(script) is None
    assert "nothing that undo covers" in project.undo().warnings[0]
    assert project.read("a") == "two\n"
    assert project.undo().restored == ["a"]


def test_a_turn_that_only_looked_is_passed_over(project):
    project.turn("echo two > a", "a")
    time.sleep(0.05)
    project.turn("cat a")
    assert project.undo().restored == ["a"]


def test_a_file_that_another_turn_wrote_meanwhile_is_not_claimed(repository):
    mine = repository.checkpoints.begin("mine")
    mine.before_change()
    repository.turn("echo theirs > theirs", "theirs")
    repository.sh("touch mine")
    mine.after_change()
    assert repository.undo(mine.finish()).removed == ["mine"]
    assert repository.undo().removed == ["theirs"]


def test_what_either_of_two_commands_may_have_made_goes_with_the_last_undo(repository):
    mine = repository.checkpoints.begin("mine")
    mine.before_change()
    theirs = repository.turn("touch either")
    mine.after_change()
    assert "same time" in repository.undo(mine.finish()).left_alone["either"]
    assert repository.undo(theirs).removed == ["either"]


def test_the_parts_of_a_turn_that_waited_are_undone_and_redone_as_one(repository):
    repository.turn("touch earlier")
    before = repository.files()
    first = repository.turn("echo two > a")
    second = repository.turn("echo two > b", continuing=first)
    repository.turn("echo three > a", continuing=second)
    after = repository.files()
    repository.undo()
    assert repository.files() == before
    repository.undo(redo=True)
    assert repository.files() == after


def test_an_interruption_of_the_closing_checkpoint_waits_for_its_id(repository):
    checkpoint = repository.checkpoints.begin(None)
    finish, may_finish = checkpoint.finish, threading.Event()
    checkpoint.finish = lambda: may_finish.wait(30) and finish()
    ids = []

    async def turn():
        hook = Checkpointing(lambda: checkpoint)
        async with hook.recording_changes():
            repository.sh("echo two > a")
        loop = asyncio.get_running_loop()
        loop.call_soon(asyncio.current_task().cancel)
        loop.call_later(0.05, may_finish.set)
        ids.append(await hook.finish())
        await asyncio.sleep(30)

    with pytest.raises(asyncio.CancelledError):
        asyncio.run(turn())
    assert repository.undo(ids).restored == ["a"]
