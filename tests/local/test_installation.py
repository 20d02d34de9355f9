import os
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Event
from types import SimpleNamespace
from typing import Any

import pytest

from agent_cli.errors import AgentError, UsageError
from agent_cli.local import serve
from tests.local.fakes import WEIGHTS, Hub, User

pytestmark = pytest.mark.usefixtures("binary", "hub")
INSTALLED = {"models", "ollama.log", "setup.lock"}


def gets_starter(user: User) -> bool:
    with serve(None, user) as local:
        return local.is_starter


def names_in(directory: Path) -> set[str]:
    return {path.name for path in directory.iterdir()}


def leave_partial_weights(root: Path, content: bytes) -> None:
    (root / "downloads/weights").mkdir(parents=True)
    (root / "downloads/weights/model.safetensors").write_bytes(content)


def test_the_first_run_asks_installs_and_cleans_up(user: User, root: Path) -> None:
    assert gets_starter(user)
    assert "3.4 GB" in user.heard[0] and "14.0 GB" in user.heard[1]
    assert len(user.asked) == 1
    assert any(done == total for _, done, total in user.steps)
    assert names_in(root) == INSTALLED
    assert names_in(root / "models/blobs") == {"sha256-config", "sha256-model"}
    assert "{{ .Tools }}" in (root / "models/blobs/sha256-model").read_text()


def test_the_second_run_is_silent_and_needs_no_extra(
    user: User, monkeypatch: pytest.MonkeyPatch
) -> None:
    gets_starter(User())
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    assert gets_starter(user)
    assert not (user.heard or user.asked or user.steps)


def test_no_means_no_download(user: User, hub: Hub) -> None:
    user.agrees = False
    with pytest.raises(UsageError, match="agent init"):
        gets_starter(user)
    assert not hub.fetched


def test_a_missing_extra_comes_before_the_question(
    user: User, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    with pytest.raises(UsageError, match=r"pip install '\.\[local\]'.*agent init"):
        gets_starter(user)
    assert not user.asked


def test_a_small_disk_comes_before_the_question(
    user: User, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=5 * 10**9))
    with pytest.raises(AgentError, match=r"needs 14\.0 GB.*has 5\.0 GB"):
        gets_starter(user)
    assert not user.asked


def test_an_unusable_data_directory(user: User, root: Path) -> None:
    root.parent.touch()
    with pytest.raises(AgentError, match="Not a directory"):
        gets_starter(user)


def test_a_refused_download(user: User, hub: Hub) -> None:
    hub.status = 403
    with pytest.raises(AgentError, match=r"Cannot download .*403"):
        gets_starter(user)


def test_loopback_skips_the_proxy(user: User, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("ALL_PROXY", f"socks://{os.environ['OLLAMA_HOST']}")
    monkeypatch.setenv("NO_PROXY", "")
    assert gets_starter(user)


def test_a_download_goes_on_where_it_stopped(user: User, hub: Hub, root: Path) -> None:
    leave_partial_weights(root, WEIGHTS[:300])
    assert gets_starter(user)
    assert ("model.safetensors", 300) in hub.fetched


def test_a_damaged_download_is_fetched_anew(user: User, root: Path) -> None:
    leave_partial_weights(root, b"damage")
    with pytest.raises(AgentError, match="damaged"):
        gets_starter(user)
    assert gets_starter(user)


def test_a_failed_import_is_redone_from_the_kept_download(
    user: User, hub: Hub, root: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setenv("FAKE_FAILURE", "create")
    with pytest.raises(AgentError, match=r"ollama\.log"):
        gets_starter(user)
    assert not (root / "models").exists()
    hub.fetched.clear()
    monkeypatch.delenv("FAKE_FAILURE")
    assert gets_starter(user)
    assert not hub.fetched


@pytest.mark.parametrize("finished", [False, True])
def test_what_a_killed_run_left_is_removed(user: User, root: Path, finished: bool) -> None:
    if finished:
        gets_starter(user)
    (root / "scratch/models/blobs").mkdir(parents=True)
    leave_partial_weights(root, WEIGHTS)
    assert gets_starter(user)
    assert names_in(root) == INSTALLED
    assert len(user.asked) == 1


def test_a_second_installer_waits_for_the_first(monkeypatch: pytest.MonkeyPatch) -> None:
    first, second, asking, waiting = User(), User(), Event(), Event()

    def confirm_once_the_second_waits(question: str) -> bool:
        asking.set()
        return waiting.wait(30)

    monkeypatch.setattr(first, "confirm", confirm_once_the_second_waits)
    monkeypatch.setattr(second, "say", lambda message: waiting.set())
    with ThreadPoolExecutor() as pool:
        installing = pool.submit(gets_starter, first)
        assert asking.wait(30)
        assert gets_starter(second) and installing.result()
    assert not second.asked


def test_ollama_is_installed_whole_or_not_at_all(
    user: User, binary: Path, root: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    rattler = pytest.importorskip("rattler")
    script = binary.rename(binary.with_name("off-path"))
    failures = [Exception("connection reset")]

    async def solve(*args: Any, **options: Any) -> list[Any]:
        return []

    async def install(packages: list[Any], prefix: Path, **options: Any) -> None:
        (prefix / "bin").mkdir(parents=True)
        shutil.copy(script, prefix / "bin/ollama")
        if failures:
            raise failures.pop()

    monkeypatch.setattr(rattler, "solve", solve)
    monkeypatch.setattr(rattler, "install", install)
    with pytest.raises(AgentError, match="conda-forge: connection reset"):
        gets_starter(user)
    assert not (root / "runtime").exists()
    assert gets_starter(user)
    assert names_in(root) == INSTALLED | {"runtime"}
