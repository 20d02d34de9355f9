import os
import tomllib

import pytest

from agent_cli.errors import UsageError
from agent_cli.project import snapshot
from agent_cli.project.trust import Project
from agent_cli.project.trust_summary import summarise
from agent_cli.system.environment import Environment
from agent_cli.system.paths import find_root

CONFIG = """
base_url = "https://llm.example.com/v1"
allow = ["run_shell(make *)"]
tools = ["extra/one.py", "more"]
temperature = 0.5
[commands]
release = "sh 'scripts/the release.sh' app.log"
[mcp.notes]
command = "node"
args = ["server.js"]
cwd = "notes"
[openapi]
shop = "shop.yaml"
"""
COVERED = [
    *(".agent/tools/deploy.py", ".agent/tools/_lib/fast.so", ".agent/tools/_helper.pyc"),
    *(".agent/notes.txt", ".agents/skills/notes/SKILL.md", ".agents/skills/notes/run.sh"),
    *("extra/one.py", "extra/helper.py", "extra/package/deep.py", "more/two.py"),
    *("scripts/the release.sh", "notes/server.js", "shop.yaml"),
]


def write(path, text="# text\n"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def project_at(directory):
    return Project(Environment(directory, os.environ))


def summary_of(project):
    return summarise(project, list(project.groups))


@pytest.fixture
def root(tmp_path):
    root = tmp_path / "repository"
    for name in (".git/HEAD", "app.log", "extra/README.md", *COVERED):
        write(root / name)
    write(root / ".agent/config.toml", CONFIG)
    project_at(root).trust()
    return root


def test_the_root_is_the_nearest_repository_or_else_the_start(root):
    write(root / "extra/.git")  # A file, as in a worktree.
    assert find_root(root / "scripts") == root
    assert find_root(root / "extra/package") == root / "extra"
    assert find_root(root.parent) == root.parent


def test_the_parts_count_only_while_trusted(root, home):
    parts = {".agent/config.toml", ".agent/tools", ".agents/skills"}
    assert project_at(root).trusted_parts == parts
    assert [path.stat().st_mode & 0o077 for path in (home / "trust").iterdir()] == [0]
    project_at(root).revoke()
    assert project_at(root).trusted_parts == set()


@pytest.mark.parametrize("name", [*COVERED, ".agent/config.toml", ".agent/new", "extra/new.py"])
def test_any_change_ends_the_trust(root, name):
    write(root / name, "# changed\n")
    assert not project_at(root).is_trusted


def test_ordinary_work_keeps_the_trust(root):
    for name in ("app.log", "extra/README.md", "src/main.py", ".agent/tools/__pycache__/a.pyc"):
        write(root / name, "changed")
    assert project_at(root).is_trusted


def test_a_copy_elsewhere_is_not_trusted(root):
    assert not project_at(root.rename(root.with_name("copy"))).is_trusted


def test_what_was_shown_is_what_gets_trusted(root):
    project = project_at(root)
    summary_of(project)
    write(root / ".agent/tools/late.py")
    project.trust()
    assert not project_at(root).is_trusted


def test_a_link_inside_is_followed(root):
    (root / ".agent/tools/linked.py").symlink_to(root / "app.log")
    project_at(root).trust()
    assert project_at(root).is_trusted
    write(root / "app.log", "changed")
    assert not project_at(root).is_trusted


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda path, root: path.symlink_to(root.parent), "leads out"),
        (lambda path, root: path.symlink_to(root / ".env"), "secrets"),
        (lambda path, root: path.symlink_to(root / "gone"), "No such file"),
        (lambda path, root: path.symlink_to(path), "symbolic links"),
        (lambda path, root: path.symlink_to(path.parent), "at most"),
        (lambda path, root: os.mkfifo(path), "not a regular file"),
        (lambda path, root: (path.touch(), os.truncate(path, 10**10)), "at most"),
    ],
)
def test_what_cannot_be_checked_cannot_be_trusted(root, make, cause, monkeypatch):
    monkeypatch.setattr(snapshot, "MAX_ENTRIES", 100)
    write(root / ".env")
    make(root / ".agent/tools/odd.py", root)
    assert not project_at(root).is_trusted
    with pytest.raises(UsageError, match=cause):
        project_at(root).trust()


@pytest.mark.parametrize("text", ["allow = [", 'tools = ["a\\u0000"]', "a = " + "[" * 5000])
def test_a_broken_config_is_named(root, text):
    write(root / ".agent/config.toml", text)
    with pytest.raises(UsageError, match=r"config\.toml"):
        summary_of(project_at(root))


def test_the_summary_shows_every_setting_and_file(root):
    write(root / ".agent/tools/a\nb\x1b.py")
    summary = summary_of(project_at(root))
    for expected in ("llm.example.com", "make *", "temperature = 0.5", "mcp.notes.args", *COVERED):
        assert expected in summary
    assert "a\\nb\\x1b.py" in summary


def test_the_summary_shows_packages_queries_and_data(root):
    write(root / ".agent/tools/rates.py", '# /// script\n# dependencies = ["babel>=2"]\n# ///\n')
    write(root / ".agent/tools/top.sql")
    write(root / ".agent/config.toml", '[data]\nsales = "exports"\n')
    summary = summary_of(project_at(root))
    assert "would install:\n  babel>=2, for .agent/tools/rates.py" in summary
    assert "as tools:\n  .agent/tools/top.sql" in summary
    assert 'documents:\n  data.sales = "exports"' in summary


def test_tools_outside_the_project_are_pointed_out(root):
    write(root / ".agent/config.toml", '\ufefftools = ["../shared"]\r\n')
    assert "unnoticed:\n  ../shared" in summary_of(project_at(root))


def test_the_users_own_files_are_not_a_projects(tmp_path, monkeypatch):
    write(tmp_path / ".agents/skills/notes/SKILL.md")
    write(tmp_path / ".agent/config.toml")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("AGENT_CLI_HOME", str(tmp_path / ".agent"))
    assert project_at(tmp_path).parts == []


def test_create_overwrites_and_hides_nothing(tmp_path):
    write(tmp_path / "old/CLAUDE.md")
    assert [path.name for path in project_at(tmp_path / "old").create()] == ["tools", "config.toml"]
    assert tmp_path / "AGENTS.md" in project_at(tmp_path).create()
    assert tomllib.loads((tmp_path / ".agent/config.toml").read_text()) == {}
    assert project_at(tmp_path).create() == []
