import resource
import shutil
import signal
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from agent_cli.errors import AgentError
from agent_cli.system.environment import Environment
from agent_cli.undo import change_log, recorder
from agent_cli.undo.checkpoints import Checkpoints
from tests.undo.undo_project import Project, tick


@pytest.mark.parametrize(
    "script",
    [
        "echo two > src/crlf",
        "echo two > a",
        "chmod 4711 b; chmod 700 src",
        "rm -r src empty",
        "mkdir -p new/empty; echo x > new/file; chmod 500 new",
        "rm a; mkdir a; echo x > a/file",
        "rm -r src; echo x > src",
        "rm -r src; ln -s ../outside src",
        "rm a; ln -s ../outside/crlf a",
        "rm link; echo x > link",
        "ln -sf nowhere link",
        "mv src/deep moved",
        "echo x > logs/notes",
        r"""echo x > "$(printf 'line\nbreak \033[2J é')"; echo x > ./-rf; echo x > ':(top)*'""",
        "rm .gitignore",
        "echo src >> .gitignore; git rm -qr --cached src; echo two > src/crlf",
    ],
)
def test_any_change_is_undone_and_redone_exactly(repository, script):
    before = repository.files()
    assert repository.turn(script)
    after = repository.files()
    assert repository.undo().left_alone == {}
    assert repository.files() == before
    assert repository.undo(redo=True).left_alone == {}
    assert repository.files() == after
    assert repository.read("../outside/crlf") == "theirs\n"
    assert repository.warnings == []


def test_git_is_unchanged_and_runs_nothing_that_the_repository_configures(repository):
    repository.sh(
        """printf '#!/bin/sh\ntouch ../ran\n' > .git/spy; chmod +x .git/spy
        echo '* filter=spy' > .gitattributes; cp .git/spy .git/hooks/post-index-change
        for key in core.fsmonitor filter.spy.clean filter.spy.smudge; do
            git config $key $PWD/.git/spy
        done"""
    )
    repository.sh("git config pager.ls-files $PWD/.git/spy")
    before = repository.files(with_git=True)
    repository.turn("echo two > a")
    repository.undo()
    assert repository.files(with_git=True) == before
    assert not (repository.root.parent / "ran").exists()


@pytest.mark.parametrize("entry", ["{root}/build", "build", "{root}/../outside", "{root}/../bin"])
def test_git_is_never_run_from_a_directory_that_commands_can_write(repository, monkeypatch, entry):
    root = repository.root
    repository.sh(
        f"""printf '#!/bin/sh\\ntouch {root}/../ran\\n' > ../outside/git; chmod +x ../outside/git
        mkdir build ../bin; cp ../outside/git build; ln -s {root}/build/git ../bin"""
    )
    monkeypatch.chdir(root)
    monkeypatch.setenv("PATH", entry.format(root=root), prepend=":")
    project = Project(root, repository.store, writable=[root.parent / "outside"])
    project.turn("echo two > a")
    assert project.undo().restored == ["a"]
    assert not (root.parent / "ran").exists()


def test_a_nested_repository_is_covered_under_its_own_rules(repository):
    repository.sh("git init -q inner; echo '*.o' > inner/.gitignore; echo one > inner/a")
    repository.turn("echo two > inner/a; touch inner/a.o")
    plan = repository.undo()
    assert (plan.restored, plan.removed) == (["inner/a"], [])


def test_a_linked_work_tree_is_covered(repository):
    repository.sh("git worktree add -q ../linked")
    linked = Project(repository.root.parent / "linked", repository.store)
    linked.turn("echo two | tee a x.log")
    assert (linked.undo().restored, linked.read("x.log"), linked.warnings) == (["a"], "two\n", [])


def test_files_are_restored_even_if_the_repository_was_removed(repository):
    repository.turn("rm -rf .git src a")
    assert "not a git repository" in repository.warnings[0]
    repository.undo()
    assert (repository.read("a"), repository.read("src/deep/code")) == ("one\n", "code\n")


def test_later_work_is_left_alone_even_after_the_plan(repository):
    repository.turn("echo two | tee a b src/crlf; mkdir new; touch new/theirs; rm src/deep/code")
    repository.sh("echo mine > a; touch new/mine; rmdir src/deep; ln -s ../../outside src/deep")
    plan = repository.checkpoints.plan()
    assert list(plan.left_alone) == ["a", "new", "src/deep/code"]
    repository.sh("echo mine > b")
    done = repository.checkpoints.apply(plan)
    assert (done.restored, done.removed) == (["src/crlf"], ["new/theirs"])
    assert repository.read("a") == repository.read("b") == "mine\n"
    assert not (repository.root / "../outside/code").exists()


@pytest.mark.parametrize("name", ["a", "x.log", "build/deep/new", "../elsewhere"])
@pytest.mark.parametrize("kind", ["plain", "repository"])
def test_a_named_file_is_covered_anywhere(request, kind, name):
    project = request.getfixturevalue(kind)
    before, path = project.files(), (project.root / name).resolve()
    project.turn(f"mkdir -p {path.parent}; echo two > {path}", path)
    project.undo()
    assert (project.files(), path.exists()) == (before, name == "a")


def test_a_file_is_restored_to_before_the_first_tool_that_changed_it(repository):
    checkpoint = repository.checkpoints.begin(None)
    for path in (None, repository.root / "a", repository.root / "a"):
        checkpoint.before_change(path)
        repository.sh("echo more >> a")
    checkpoint.finish()
    repository.undo()
    assert repository.read("a") == "one\n"


def test_turns_are_undone_one_by_one_and_the_model_is_told_once(repository):
    ids = [repository.turn(f"echo {word} > a") for word in ("two", "three")]
    tick()
    assert repository.turn("cat a") is None
    assert repository.checkpoints.diff(ids).endswith("+++ b/a\n@@ -1 +1 @@\n-one\n+three\n")
    for redo, word in ((False, "two"), (False, "one"), (True, "two")):
        repository.undo(redo=redo)
        assert repository.read("a") == f"{word}\n"
    assert "+two" in repository.checkpoints.diff(ids)
    assert repository.checkpoints.plan(ids[1]) is None
    later = Checkpoints(Environment.of_process(), repository.root, repository.store, print)
    assert later.take_notice("other") == ""
    assert later.take_notice("talk").endswith("your changes to these files: a.")
    assert later.take_notice("talk") == ""


def test_a_turn_that_changes_only_times_and_ignored_files_has_no_checkpoint(repository):
    assert repository.turn("touch a; echo x > x.log") is None


def test_a_turn_that_only_reads_stores_nothing(repository):
    assert repository.checkpoints.begin("talk").finish() is None
    assert (repository.checkpoints.plan(), repository.checkpoints.take_notice("talk")) == (None, "")
    assert not repository.store.exists()


def test_a_file_too_large_to_keep_is_named_and_never_removed(repository):
    with (repository.root / "big").open("wb") as file:
        file.truncate(recorder.MAX_UNIGNORED_BYTES + 1)
    repository.turn("mv big moved; mkfifo pipe")
    assert "big, moved, pipe: too large" in repository.warnings[0]
    assert list(repository.undo().left_alone) == ["big", "moved", "pipe"]


def test_a_killed_turn_is_undone_as_far_as_is_safe(repository):
    script = f"""
import os, pathlib
from agent_cli.undo.checkpoints import Checkpoints
from agent_cli.system.environment import Environment
root = pathlib.Path({str(repository.root)!r})
store = pathlib.Path({str(repository.store)!r})
checkpoint = Checkpoints(Environment.of_process(), root, store, print).begin(None)
checkpoint.before_change(None)
(root / "b").unlink()
(root / "a").write_text("two")
checkpoint.after_change()
os.kill(os.getpid(), 9)"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == -signal.SIGKILL
    tick()
    repository.sh("echo mine > later; mv ../outside moved_in")
    plan = repository.undo()
    assert plan.restored == ["a", "b"]
    assert "cut off" in plan.left_alone["later"]
    assert "theirs\n" in repository.plain_contents()


def test_a_running_turn_is_not_undone_from_elsewhere(repository):
    checkpoint = repository.checkpoints.begin(None)
    checkpoint.before_change(None)
    with pytest.raises(AgentError, match="still running"):
        repository.checkpoints.plan()
    checkpoint.finish()


def test_concurrent_turns_are_all_undone(repository):
    before = repository.files()
    with ThreadPoolExecutor(6) as pool:
        assert all(pool.map(lambda n: repository.turn(f"mkdir new{n}"), range(6)))
    while repository.checkpoints.plan():
        repository.undo()
    assert (repository.files(), repository.warnings) == (before, [])


def test_without_git_the_file_tools_are_still_covered(repository, monkeypatch, tmp_path):
    (tmp_path / "sh").symlink_to(shutil.which("sh"))
    monkeypatch.setenv("PATH", str(tmp_path))
    repository.turn("echo two > a", "a")
    assert "only the file tools in this turn: git is not installed" in repository.warnings[0]
    assert repository.undo().restored == ["a"]


def test_a_damaged_store_is_named_and_the_turn_goes_on(repository):
    repository.turn("echo two > a")
    (file,) = repository.store.iterdir()
    assert [stat.S_IMODE(p.stat().st_mode) for p in (repository.store, file)] == [0o700, 0o600]
    file.write_text("rubbish" * 100)
    assert repository.turn("echo three > a") is None
    assert f"cannot be undone. Cannot use {file}" in repository.warnings[0]


@pytest.mark.parametrize(("limit", "value"), [("MAX_TURNS", 2), ("MAX_HISTORY_BYTES", 400_000)])
def test_the_oldest_turns_are_dropped_past_a_limit(plain, monkeypatch, limit, value):
    monkeypatch.setattr(change_log, limit, value)
    ids = [plain.turn("head -c 100000 /dev/urandom > a", "a") for _ in range(6)]
    assert [bool(plain.checkpoints.plan(id)) for id in ids] == [False] * 4 + [True] * 2
    assert sum(file.stat().st_size for file in plain.store.iterdir()) <= 400_000


def test_a_full_disk_at_the_end_of_a_turn_does_not_forfeit_its_undo(repository):
    before = repository.files()
    checkpoint = repository.checkpoints.begin("talk")
    checkpoint.before_change(None)
    repository.sh("echo two > a; rm b; echo x > new")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, limits[1]))
    try:
        turn = checkpoint.finish()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "will be completed when it is next used" in repository.warnings[0]
    tick()
    repository.sh("echo mine > later")
    changed = repository.checkpoints.changed_files([turn])
    assert [file.path for file in changed] == ["a", "b", "new"]
    assert list(repository.undo().left_alone) == ["later"]
    repository.sh("rm later")
    assert repository.files() == before


def test_a_fork_is_told_of_an_undo_once(repository):
    take_notice = repository.checkpoints.take_notice
    inherited = [repository.turn("echo two > a")]
    repository.undo()
    for conversation in ("talk", "fork"):
        assert take_notice(conversation, inherited).endswith("as they were before: a.")
        assert take_notice(conversation, inherited) == ""
    assert take_notice("unrelated", []) == ""
    tick()
    inherited.append(repository.turn("echo three > a"))
    assert take_notice("later fork", inherited) == ""


def test_the_plan_warns_of_commits_since_the_turn_began(plain):
    commit = "git add -A; git -c user.name=a -c user.email=a@example.com commit -qm"
    plain.sh(f"git init -q; export GIT_COMMITTER_DATE=2020-01-01T00:00:00; {commit} old")
    plain.turn("echo two > a")
    assert plain.checkpoints.plan().warnings == ()
    plain.turn(f"echo three > a; {commit} 'New \x1b[2J'")
    (warning,) = plain.undo().warnings
    assert "keeps the 1 commit" in warning and warning.endswith("New \\x1b[2J")
    assert plain.checkpoints.plan(redo=True).warnings == ()
