"""`checkpoints-34c0173.sql` is a dump of a store that the release 34c0173 wrote.

It has a turn that ran a command, and a later one that wrote `later.txt` and was undone. The
project's directory was replaced with `/project`.
"""

import hashlib
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

DUMP = Path(__file__).parents[1] / "storage" / "released" / "checkpoints-34c0173.sql"


@pytest.fixture
def project(plain):
    plain.sh("rm a b; git init -q; umask 022; echo two > a.txt; mkdir src; echo new > src/new.txt")
    root = bytes(plain.root)
    plain.store.mkdir()
    file = plain.store / f"{hashlib.sha256(root).hexdigest()[:24]}.sqlite"
    with closing(sqlite3.connect(file)) as database:
        database.executescript(DUMP.read_text().replace(b"/project".hex().upper(), root.hex()))
        (plain.conversation,) = database.execute("SELECT conversation FROM news").fetchone()
    return plain


def test_a_released_checkpoint_is_undone_and_redone(project):
    after = project.files()
    assert project.undo().removed == ["src", "src/new.txt"]
    assert project.read("link") == "one\n"
    assert (project.root / "run.sh").stat().st_mode & 0o777 == 0o755
    project.undo(redo=True)
    assert project.files() == after


def test_a_released_undo_is_reported_to_the_model_and_redone(project):
    assert project.checkpoints.take_notice(project.conversation).endswith("before: later.txt.")
    project.undo(redo=True)
    assert project.read("later.txt") == "later\n"
