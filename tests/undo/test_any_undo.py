"""Random turns on random trees, with undos that are interrupted at random, lose no content."""

import errno
import os
import shutil
import subprocess
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from agent_cli.errors import AgentError
from tests.undo.undo_project import Project

IGNORE_RULES = "*.log\n/a/b\n/cache/\n"
FILE_OPERATIONS = ("chmod", "mkdir", "open", "rename", "replace", "rmdir", "symlink", "unlink")


class Killed(BaseException):
    """Stands for SIGKILL: once it is raised, no file operation works, so nothing cleans up."""


names = st.lists(st.sampled_from(["a", "b", "cache", "x.log"]), min_size=1, max_size=3)
paths = st.builds(
    lambda top, names: Path(top, *names), st.sampled_from(["project"] * 3 + ["outside"]), names
)
entries = st.tuples(st.sampled_from(["write"] * 4 + ["link", "mkdir"]), st.just(0), paths)
# The number picks the source among the paths that exist by then.
actions = st.tuples(
    st.sampled_from(["move", "move", "copy", "overwrite", "delete", "chmod", "write", "link"]),
    st.integers(0, 50),
    paths,
)
interruptions = st.tuples(
    st.sampled_from([OSError(errno.ENOSPC, "No space"), KeyboardInterrupt(), Killed()]),
    st.integers(1, 30),
)


def delete(path):
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def perform(top, action, number, target, text):
    existing = [
        path
        for path in sorted([*top.glob("project/**/*"), *top.glob("outside/**/*")])
        if not any(part.startswith(".git") for part in path.parts)
    ]
    source = existing[number % len(existing)] if existing else top / "outside/missing"
    target = top / target
    if source.is_symlink() and action in ("chmod", "overwrite"):
        return
    if action == "delete":
        delete(source)
    elif action == "chmod":
        source.chmod(0o750)
    elif action == "overwrite":
        source.write_text(text)
    elif target.parent.resolve() == target.parent:
        create(action, source, target, text)


def create(action, source, target, text):
    if action in ("move", "copy"):
        if target.is_relative_to(source):
            return
        delete(target)
    target.parent.mkdir(parents=True, exist_ok=True)
    if action == "move":
        source.rename(target)
    elif action == "copy" and source.is_dir() and not source.is_symlink():
        shutil.copytree(source, target, symlinks=True)
    elif action == "copy":
        shutil.copy2(source, target, follow_symlinks=False)
    elif action == "link":
        target.symlink_to(source)
    elif action == "mkdir":
        target.mkdir()
    elif not target.is_symlink():
        target.write_text(text)


@contextmanager
def interrupt(error, at_operation):
    operations = count(1)

    def failing(function):
        def call(*arguments, **keywords):
            number = next(operations)
            if number == at_operation or (number > at_operation and isinstance(error, Killed)):
                raise error
            return function(*arguments, **keywords)

        return call

    with pytest.MonkeyPatch.context() as patch, suppress(type(error), AgentError):
        for name in FILE_OPERATIONS:
            patch.setattr(os, name, failing(getattr(os, name)))
        yield


def tracked_files(project):
    """The state of each path that git does not ignore, by git's own account."""
    files = project.files()
    listing = subprocess.run(
        ["git", "check-ignore", "--stdin"],
        input="\n".join(map(str, files)),
        cwd=project.root,
        capture_output=True,
        text=True,
    )
    ignored = set(map(Path, listing.stdout.splitlines()))
    return {path: state for path, state in files.items() if path not in ignored}


@settings(
    max_examples=80,
    derandomize=True,
    database=None,
    deadline=None,
    phases=[Phase.generate],
    suppress_health_check=list(HealthCheck),
)
@given(
    tree=st.lists(entries, min_size=4, max_size=12),
    turns=st.lists(st.lists(actions, min_size=2, max_size=6), min_size=1, max_size=2),
    failures=st.lists(interruptions, max_size=2),
)
def test_no_content_is_lost_and_the_next_undo_finishes(tmp_path_factory, tree, turns, failures):
    top = tmp_path_factory.mktemp("tree").resolve()
    (top / "project").mkdir()
    (top / "project/.gitignore").write_text(IGNORE_RULES)
    project = Project(top / "project", tmp_path_factory.mktemp("data") / "checkpoints")
    project.sh("git init -q --template=")
    texts = (f"content {number}" for number in count())

    def perform_all(steps):
        for step in steps:
            with suppress(OSError, RuntimeError):  # Many random steps are impossible.
                perform(top, *step, next(texts))

    perform_all(tree)
    history = []
    for steps in turns:
        files = tracked_files(project)
        contents = project.plain_contents()
        checkpoint = project.checkpoints.begin(None)
        checkpoint.before_change(None)
        perform_all(steps)
        checkpoint.after_change()
        history.append((checkpoint.finish(), files, contents))

    surviving = project.plain_contents()
    for turn, files, contents in reversed(history):
        if turn is None:
            continue
        plan = project.checkpoints.plan([turn])
        for failure in failures:
            attempt = project.checkpoints.plan([turn])
            if attempt:
                with interrupt(*failure):
                    project.checkpoints.apply(attempt)
            assert contents & surviving <= project.plain_contents()
        if project.checkpoints.plan([turn]):
            assert project.undo().ids == (turn,)
        assert contents & surviving <= project.plain_contents()
        assert not list(project.root.rglob("*.tmp"))
        now = project.files()
        for name in plan.restored:
            assert now[project.root / name] == files[project.root / name]
        assert now.keys().isdisjoint(project.root / name for name in plan.removed)


@pytest.mark.parametrize("error", [KeyboardInterrupt(), Killed()], ids=["interrupted", "killed"])
def test_an_undo_that_stops_at_any_operation_is_finished_by_the_next(plain, error):
    plain.sh("git init -q; mkdir locked; echo one > locked/file; chmod 550 locked")
    before = plain.files()
    plain.turn("chmod 750 locked; rm -r locked a; mkdir a; echo two | tee a/file b")
    for operation in count(1):
        outcome = None
        plan = plain.checkpoints.plan()
        with interrupt(error, operation):
            outcome = plain.checkpoints.apply(plan)
        if outcome is None:
            plain.undo()
        assert plain.files() == before
        if outcome:
            break
        plain.undo(redo=True)
    assert operation > 10
