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
from agent_cli.local import can_upgrade, serve, starters, upgrade
from tests.local.fakes import WEIGHTS, Hub, User

pytestmark = pytest.mark.usefixtures("binary", "hub")
INSTALLED = {"starters", "ollama.log", "setup.lock"}
READY_FILE = "SmolLM3-Q4_K_M.gguf"


def gets_starter(user: User) -> bool:
    with serve(None, user) as local:
        return local.is_starter


def names_in(directory: Path) -> set[str]:
    return {path.name for path in directory.iterdir()}


def model_for(user: User, name: str | None = None) -> str:
    with serve(name, user) as local:
        return local.model


def leave_partial_weights(root: Path, content: bytes) -> None:
    (root / "downloads/smollm3-starter").mkdir(parents=True)
    (root / f"downloads/smollm3-starter/{READY_FILE}.part").write_bytes(content)


def test_the_first_run_asks_installs_and_cleans_up(user: User, hub: Hub, root: Path) -> None:
    assert model_for(user) == "smollm3-starter"
    assert "1.9 GB" in user.heard[0] and "3.9 GB" in user.heard[1]
    assert len(user.asked) == 1
    assert hub.fetched == [(READY_FILE, 0)]
    assert ("Downloading the model", len(WEIGHTS), 1_915_305_312) in user.steps
    assert names_in(root) == INSTALLED
    config, model = sorted((root / "starters/smollm3-starter/blobs").iterdir())
    assert config.name.endswith("config") and model.name.endswith("model")
    assert ".ToolCalls" in model.read_text() and "--quantize" not in model.read_text()


@pytest.mark.parametrize("status", [401, 403, 404])
def test_a_refusal_leads_to_the_other_starter(
    user: User, hub: Hub, root: Path, status: int
) -> None:
    hub.failures[".gguf"] = status
    assert model_for(user) == "smollm2-starter"
    assert f"refuses ggml-org/SmolLM3-3B-GGUF (HTTP {status})" in user.heard[2]
    assert "3.4 GB" in user.heard[3] and "14.0 GB" in user.heard[4]
    assert len(user.asked) == 2
    assert names_in(root) == INSTALLED
    [model] = root.glob("starters/smollm2-starter/blobs/*-model")
    assert "--quantize" in model.read_text()


def test_the_larger_download_needs_its_own_yes(
    user: User, hub: Hub, monkeypatch: pytest.MonkeyPatch
) -> None:
    hub.failures[".gguf"] = 403
    answers = iter([True, False])
    monkeypatch.setattr(user, "confirm", lambda question: next(answers))
    with pytest.raises(UsageError, match="not downloaded"):
        gets_starter(user)
    assert not hub.fetched


@pytest.mark.parametrize(("name", "status"), [(None, 429), (None, 503), ("smollm3-starter", 403)])
def test_no_fallback_for_a_transient_error_or_a_named_starter(
    user: User, hub: Hub, name: str | None, status: int
) -> None:
    hub.failures[".gguf"] = status
    with pytest.raises(AgentError, match=f"SmolLM3.*HTTP {status}"):
        model_for(user, name)
    assert not hub.fetched


def test_an_installed_starter_answers_until_the_upgrade(user: User, hub: Hub) -> None:
    assert not can_upgrade()
    model_for(User(), "smollm2-starter")
    assert model_for(user) == "smollm2-starter" and not user.asked
    user.agrees = False
    upgrade(user)
    assert can_upgrade() and (READY_FILE, 0) not in hub.fetched
    user.agrees = True
    upgrade(user)
    assert not can_upgrade()
    assert model_for(user) == "smollm3-starter"
    assert model_for(user, "smollm2-starter") == "smollm2-starter"
    assert len(user.asked) == 2


def test_a_failed_upgrade_loses_nothing(
    user: User, hub: Hub, monkeypatch: pytest.MonkeyPatch
) -> None:
    model_for(user, "smollm2-starter")
    monkeypatch.setenv("FAKE_FAILURE", "create")
    with pytest.raises(AgentError, match="could not import"):
        upgrade(user)
    assert model_for(user) == "smollm2-starter"
    monkeypatch.delenv("FAKE_FAILURE")
    upgrade(user)
    assert hub.fetched.count((READY_FILE, 0)) == 1


def test_the_second_run_is_silent_and_needs_no_extra(
    user: User, monkeypatch: pytest.MonkeyPatch
) -> None:
    gets_starter(User())
    monkeypatch.setitem(sys.modules, "rattler", None)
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
    monkeypatch.setitem(sys.modules, "rattler", None)
    with pytest.raises(UsageError, match=r"pip install '\.\[local\]'.*agent init"):
        gets_starter(user)
    assert not user.asked


def test_a_small_disk_comes_before_the_question(
    user: User, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=2 * 10**9))
    with pytest.raises(AgentError, match=r"needs 3\.9 GB.*has 2\.0 GB"):
        gets_starter(user)
    assert not user.asked


def test_an_unusable_data_directory(user: User, root: Path) -> None:
    root.parent.touch()
    with pytest.raises(AgentError, match="Not a directory"):
        gets_starter(user)


def test_a_hub_that_refuses_both(user: User, hub: Hub) -> None:
    hub.failures[""] = 403
    with pytest.raises(AgentError, match=r"refuses .*SmolLM2.*403"):
        gets_starter(user)


@pytest.mark.parametrize("address", ["http://{}", "{}", "http://[", "http://127.0.0.1:port"])
def test_a_hub_that_is_not_there(user: User, monkeypatch: pytest.MonkeyPatch, address: str) -> None:
    monkeypatch.setenv("HF_ENDPOINT", address.format(os.environ["OLLAMA_HOST"]))
    with pytest.raises(AgentError, match="HF_ENDPOINT"):
        gets_starter(user)


@pytest.mark.parametrize("value", ["1", "true"])
def test_offline_comes_before_the_question(
    user: User, monkeypatch: pytest.MonkeyPatch, value: str
) -> None:
    monkeypatch.setenv("HF_HUB_OFFLINE", value)
    with pytest.raises(AgentError, match="HF_HUB_OFFLINE"):
        gets_starter(user)
    assert not user.asked


def test_loopback_skips_the_proxy(user: User, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("ALL_PROXY", f"socks://{os.environ['OLLAMA_HOST']}")
    monkeypatch.setenv("NO_PROXY", "")
    assert gets_starter(user)


@pytest.mark.parametrize("size", [300, len(WEIGHTS)])
@pytest.mark.parametrize("resumes", [True, False])
def test_a_download_resumes_where_it_stopped(
    user: User, hub: Hub, root: Path, size: int, resumes: bool
) -> None:
    hub.resumes = resumes
    leave_partial_weights(root, WEIGHTS[:size])
    assert gets_starter(user)
    assert hub.fetched == [(READY_FILE, size - 1 if resumes else 0)]


def test_a_dropped_connection_is_retried_while_that_makes_progress(user: User, hub: Hub) -> None:
    hub.hangs_up_after = 400
    hub.resumes = False
    with pytest.raises(AgentError, match="resume where it stopped"):
        gets_starter(user)
    hub.resumes = True
    assert gets_starter(user)
    assert [start for _, start in hub.fetched] == [0, 0, 399, 798]


@pytest.mark.parametrize("content", [b"damage", WEIGHTS * 2], ids=["wrong", "too long"])
@pytest.mark.parametrize("redirects", [True, False])
def test_a_damaged_download_is_fetched_again(
    user: User, hub: Hub, root: Path, content: bytes, redirects: bool
) -> None:
    hub.redirects = redirects
    leave_partial_weights(root, content)
    with pytest.raises(AgentError, match="damaged"):
        gets_starter(user)
    assert gets_starter(user)


def test_a_failed_import_is_redone_from_the_kept_download(
    user: User, hub: Hub, root: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setenv("FAKE_FAILURE", "create")
    with pytest.raises(AgentError, match=r"ollama\.log"):
        gets_starter(user)
    assert not (root / "starters").exists()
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
    first, second = User(), User()
    asking, waiting = Event(), Event()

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


@pytest.mark.parametrize("version", ["0.40.2", "0.0.0", "unknown"])
def test_another_version_or_layout_of_ollama_works(user, monkeypatch, version):
    monkeypatch.setenv("FAKE_VERSION", version)
    assert model_for(user) == model_for(user) == "smollm3-starter"
    assert len(user.asked) == 1


@pytest.mark.parametrize(
    ("version", "name", "message"),
    [
        ("0.34.1", "smollm2-starter", "0.34.1 .* no longer converts safetensors.*ollama pull"),
        ("0.40.0-rc1", "smollm2-starter", "no longer converts safetensors"),
        ("0.9.6", None, "Upgrade it to 0.11.5"),
    ],
)
def test_an_unsuitable_ollama_is_found_before_the_download(
    user, hub, monkeypatch, version, name, message
):
    monkeypatch.setenv("FAKE_VERSION", version)
    with pytest.raises(AgentError, match=message):
        model_for(user, name)
    assert not user.asked and not hub.fetched


def test_a_starter_that_this_ollama_cannot_find_names_its_directory(user, monkeypatch):
    monkeypatch.setenv("FAKE_VERSION", "0.40.2")
    model_for(user)
    monkeypatch.delenv("FAKE_VERSION")
    with pytest.raises(AgentError, match=r"Delete \S*starters/smollm3-starter"):
        model_for(user)


@pytest.mark.parametrize(("is_published", "message"), [(True, "pinned SHA"), (False, "damaged")])
def test_a_file_without_the_pinned_checksum_is_refused(
    user, hub, monkeypatch, is_published, message
):
    hub.publishes_checksums = is_published
    hub.redirects = False
    monkeypatch.setitem(starters.PREFERRED.checksums, READY_FILE, "f" * 64)
    with pytest.raises(AgentError, match=message):
        model_for(user, "smollm3-starter")
    assert bool(hub.fetched) != is_published
