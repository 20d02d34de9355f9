import os

import pytest

from agent_cli.process.programs import find_program, trusted_path
from agent_cli.system.environment import Environment


@pytest.fixture
def project(tmp_path, monkeypatch):
    for directory in ("project/bin", "system"):
        (tmp_path / directory).mkdir(parents=True)
        (tmp_path / directory / "git").touch(mode=0o755)
    monkeypatch.chdir(tmp_path / "project/bin")
    return tmp_path / "project"


def find(name, project, path):
    return find_program(name, Environment(project, {"PATH": path}), [project])


@pytest.mark.parametrize("entry", ["", ".", "{0}/project/bin", "{0}/alias", "{0}/detour"])
def test_a_directory_that_a_command_can_change_is_skipped(project, tmp_path, entry):
    (tmp_path / "alias").symlink_to("project/bin")
    (project / "exit").symlink_to("../system")
    (tmp_path / "detour").symlink_to("project/exit")
    path = f"{entry.format(tmp_path)}:{tmp_path}/system"
    assert find("git", project, path) == f"{tmp_path}/system/git"


def test_a_link_to_a_program_in_the_project_is_skipped(project, tmp_path):
    (tmp_path / "system/rg").symlink_to(project / "bin/git")
    assert find("rg", project, f"{tmp_path}/system") is None
    assert find("./git", project, f"{tmp_path}/system") is None


def test_a_path_with_nothing_left_does_not_mean_the_working_directory(project):
    assert trusted_path(Environment(project, {"PATH": "."}), [project]) == os.devnull
