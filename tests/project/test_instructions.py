import os
import re

import pytest

from agent_cli.project.instructions import MAX_FILE_CHARACTERS, MAX_TOTAL_CHARACTERS, Instructions
from agent_cli.system.environment import Environment


@pytest.fixture
def root(tmp_path):
    root = tmp_path / "project"
    (root / "api/deep/deeper").mkdir(parents=True)
    return root


@pytest.fixture
def warnings():
    return []


@pytest.fixture
def instructions(root, warnings):
    return Instructions(
        environment=Environment(root / "api", {}),
        root=root,
        may_read=lambda path: "denied" not in path.name,
        warn=warnings.append,
    )


def joined(sections):
    return "\n\n".join(section.text for section in sections)


def test_files_come_from_the_general_to_the_near(root, home, instructions):
    (home / "AGENTS.md").write_text("MINE")
    (root.parent / "AGENTS.md").write_text("OUTSIDE")
    (root / "agents.MD").write_bytes("\ufeffROOT\r\nrules\r\n".encode())
    (root / "CLAUDE.md").write_text("HIDDEN")
    (root / "api/CLAUDE.md").write_text("NEAR")
    sections = instructions.for_start()
    assert re.findall("MINE|OUTSIDE|ROOT|HIDDEN|NEAR", joined(sections)) == ["MINE", "ROOT", "NEAR"]
    assert ":\nROOT\nrules\n" in joined(sections)
    files = [section.file for section in sections]
    assert files == [home / "AGENTS.md", root / "agents.MD", root / "api/CLAUDE.md"]


def test_a_subdirectorys_file_is_left_out_once_it_was_shown(root, instructions):
    for name in ("api", "api/deep", "api/deep/deeper"):
        (root / name / "AGENTS.md").write_text(f"<{name}>")
    shown = [root / "api/AGENTS.md"]
    found = instructions.for_path(root / "api/deep/new.py", shown)
    assert re.findall("<(.*)>", joined(found)) == ["api/deep"]
    assert instructions.for_path(root / "api/deep", [*shown, found[0].file]) == []
    assert instructions.for_path(root.parent, []) == []


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda file: file.symlink_to("../diary.txt"), "leads out"),
        (lambda file: file.symlink_to(".env"), "secrets"),
        (os.mkfifo, "not a regular file"),
        (lambda file: file.write_bytes(bytes(range(256))), "binary"),
    ],
)
def test_a_file_that_is_not_read_is_named(root, instructions, warnings, make, cause):
    (root.parent / "diary.txt").write_text("PRIVATE")
    (root / ".env").write_text("PRIVATE")
    make(root / "AGENTS.md")
    assert instructions.for_start() == []
    [warning] = warnings
    assert str(root / "AGENTS.md") in warning and cause in warning


def test_a_cut_is_said_to_the_model_and_the_user(root, home, instructions, warnings):
    for directory in (home, root, root / "api"):
        (directory / "AGENTS.md").write_text("é" * (MAX_FILE_CHARACTERS + 1))
    text = joined(instructions.for_start())
    assert MAX_FILE_CHARACTERS < text.count("é") <= MAX_TOTAL_CHARACTERS
    assert text.count("was cut") == len(warnings) == 3


def test_imports_are_followed_once_and_not_from_code(root, instructions, warnings):
    (root / "AGENTS.md").write_text("See @api/a.md. Not `@api/c.md`, me@api/c.md or @nobody.")
    (root / "api/a.md").write_text("ALDER @b.md\n```\n@c.md\n```")
    (root / "api/b.md").write_text("BIRCH @a.md")
    (root / "api/c.md").write_text("CEDAR")
    assert re.findall("ALDER|BIRCH|CEDAR", joined(instructions.for_start())) == ["ALDER", "BIRCH"]
    assert warnings == []


def test_an_import_reaches_no_secret_denied_or_outside_file(root, instructions, warnings):
    for path in (root / ".env", root / "denied.md", root.parent / "diary.txt"):
        path.write_text("PRIVATE")
    (root / "AGENTS.md").write_text("@.env @denied.md @../diary.txt")
    assert "PRIVATE" not in joined(instructions.for_start())
    assert len(warnings) == 2
