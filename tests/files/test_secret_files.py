"""One table of files, which every way to reach one must treat as secret or as ordinary."""

import json
import os
import random
from pathlib import Path

import pytest

from agent_cli.files.secret_files import is_secret, looks_secret, secret_paths, secrets_among
from agent_cli.system.environment import Environment
from tests.toolbox.samples import PRIVATE_KEY

BY_PATH = [
    *(".env~", ".env-prod", ".env_local", ".env copy", "#.env#", "prod.env.bak", "..env.swp"),
    *("a/site.key.old", "a/secrets/b", ".config/gh/hosts.yml", ".hidden", "agent/conversations/1"),
    *("agent/config.toml", ".env.example.local"),
]
BY_CONTENT = {
    "account.json": json.dumps({"private_key": PRIVATE_KEY}).encode(),
    "deep.txt": b"text\n" * 100_000 + PRIVATE_KEY.encode(),
    "wide.txt": PRIVATE_KEY.encode("utf-16"),
}
ORDINARY = {
    ".env.example": b"",
    ".environment/notes": b"",
    "vite.env.ts": b"",
    "a/.hidden": b"",
    "agent/tools/weather.py": b"",
    "parse.py": b'START = "-----BEGIN PRIVATE KEY-----"\n',
}


@pytest.fixture(autouse=True)
def at_home(work, monkeypatch):
    monkeypatch.setenv("HOME", str(work))
    monkeypatch.setenv("AGENT_CLI_HOME", str(work / "agent"))


def write(file, content):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(content)


@pytest.mark.parametrize("name", [*BY_PATH, *BY_CONTENT])
def test_a_secret_file_is_asked_about_and_never_searched(call, work, name):
    write(work / name, BY_CONTENT.get(name, b"text"))
    call.allowed = False
    assert "refused" in call("read_file", path=name)["error"]
    for path in ".", name:
        found = call("search_files", pattern=".", path=path)
        assert found["total"] == 0 and "(secret)" in found["skipped"]
        assert found == call("search_files", pattern="no such word", path=path)
    assert bool(secret_paths([str(work / name)], Environment.of_process())) == (name in BY_PATH)


@pytest.mark.parametrize("name", ORDINARY)
def test_an_ordinary_file_is_read_unasked(call, work, name, monkeypatch):
    if name.startswith("."):
        monkeypatch.setenv("HOME", str(work.parent))
    write(work / name, ORDINARY[name] + b"heron")
    assert "heron" in call("read_file", path=name)["text"] and call.questions == []
    assert call("search_files", pattern="heron")["total"] == 1


@pytest.mark.parametrize(
    ("cwd", "is_open"), [(".config/nvim", True), (".config", False), (".", False)]
)
@pytest.mark.parametrize("home_is_repository", [False, True])
def test_a_project_may_lie_in_a_hidden_directory(work, cwd, is_open, home_is_repository):
    write(file := work / ".config/nvim/init.lua", b"")
    if home_is_repository:
        write(work / ".git/HEAD", b"")
    environment = Environment((work / cwd).resolve(), os.environ)
    assert is_secret(file, environment) != is_open
    assert is_secret(work / ".config/gh/hosts.yml", environment)


def test_only_this_conversations_results_are_open(call, work):
    for name in "ours", "theirs":
        write(work / f"agent/results/{name}/{name}.txt", b"heron")
    call.context = {"saved_results": work / "agent/results/ours"}
    call.allowed = False
    assert call("search_files", pattern="heron", path="agent/results/ours")["total"] == 1
    assert call("read_file", path="agent/results/ours/ours.txt") == {"text": "heron"}
    assert "refused" in call("read_file", path="agent/results/theirs/theirs.txt")["error"]


def test_a_key_far_into_a_large_file_is_not_given(call, work):
    write(work / "log", b"text\n" * 1_100_000 + PRIVATE_KEY.encode())
    assert "private key" in call("read_file", path="log", start_line=-5)["error"]
    assert "private key" in call("search_files", pattern="Tm90", path="log")["error"]
    assert call("search_files", pattern="Tm90")["skipped"] == "log (secret)"


def test_many_paths_get_the_answers_that_each_would():
    generator = random.Random(0)
    names = ["a", "b", ".git", "config", ".SSH", "secrets", ".env", "id_rsa", "x.pem"]
    for _ in range(500):
        top = "/".join(["", *generator.choices(names, k=generator.randrange(3))])
        below = (generator.choices(names, k=generator.randint(1, 3)) for _ in range(3))
        paths = ["/".join([top, *parts]) for parts in below]
        assert secrets_among(paths) == {path for path in paths if looks_secret(Path(path))}
