"""Which files `@` offers, and in which order."""

import asyncio
import os
import subprocess

from agent_cli.frontends.chat.file_finder import FileFinder
from agent_cli.system.environment import Environment


def create(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


def repository(root, ignored):
    subprocess.run(["git", "init", "-q", root], check=True)
    (root / ".gitignore").write_text(ignored)


def find(query, cwd):
    return asyncio.run(FileFinder(Environment(cwd, os.environ)).find(query, [cwd]))


def test_a_match_in_the_name_comes_before_one_in_the_directory(tmp_path):
    create(tmp_path, "a/cart/view.py", "a/b/Cart.py", "a/my_cart.py", "other.py")
    assert find("cart", tmp_path) == ["a/cart/", "a/b/Cart.py", "a/my_cart.py", "a/cart/view.py"]
    assert find("acrtvw", tmp_path) == ["a/cart/view.py"]
    assert find("[^]\\", tmp_path) == []


def test_ignored_and_secret_files_are_not_offered(tmp_path):
    repository(tmp_path, "build/\n*.log\n")
    repository(tmp_path / "src/vendor", "*.tmp\n")
    names = ["app.py", "a.log", "build/x.py", ".env", "secrets/x", "vendor/x.tmp", "odd\x1b[2J"]
    create(tmp_path / "src", *names)
    (tmp_path / "src/link").symlink_to(".env")
    assert find("", tmp_path / "src") == ["app.py", "vendor/", "vendor/.gitignore"]


def test_outside_a_repository_hidden_and_dependency_directories_are_skipped(tmp_path):
    create(tmp_path, "app.py", ".cache/app.py", "node_modules/app.js")
    assert find("app", tmp_path) == ["app.py"]
