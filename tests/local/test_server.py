import json
import os
import select
import signal
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import httpx2
import pytest

from agent_cli import secrets
from agent_cli.errors import AgentError
from agent_cli.local import serve
from tests.local.fakes import User

pytestmark = pytest.mark.usefixtures("stored_model")

PROGRAM = """
import signal, sys
from agent_cli.local import serve
signal.signal(signal.SIGINT, signal.{on_interrupt})
with serve(None, None) as local:
    print(local.base_url, flush=True)
    sys.stdin.read()
"""


@pytest.fixture
def lifeline(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Iterator[int]:
    """A pipe that the server and its child hold open for as long as they live."""
    os.mkfifo(path := tmp_path / "lifeline")
    monkeypatch.setenv("FAKE_LIFELINE", str(path))
    pipe = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    yield pipe
    os.close(pipe)


def ends(lifeline: int) -> bool:
    return bool(select.select([lifeline], [], [], 30)[0])


def answers(base_url: str) -> bool:
    return httpx2.get(base_url, trust_env=False).is_success


def server_record() -> Any:
    return json.loads(Path(os.environ["FAKE_RECORD"]).read_text())


def start_program(on_interrupt: str) -> subprocess.Popen[str]:
    command = [sys.executable, "-c", PROGRAM.format(on_interrupt=on_interrupt)]
    pipe = subprocess.PIPE
    return subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, start_new_session=True)


def test_the_server_ends_with_the_block(user: User, lifeline: int) -> None:
    with serve(None, user) as local:
        assert answers(local.base_url)
    assert ends(lifeline)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_the_server_ends_with_the_program(lifeline: int, number: int) -> None:
    with start_program("default_int_handler") as program:
        assert program.stdout and answers(program.stdout.readline().strip())
        os.killpg(program.pid, number)
        assert ends(lifeline)


def test_the_server_outlives_a_ctrl_c_that_the_program_handles() -> None:
    with start_program("SIG_IGN") as program:
        assert program.stdout
        base_url = program.stdout.readline().strip()
        os.killpg(program.pid, signal.SIGINT)
        assert os.getsid(server_record()["pid"]) != program.pid
        assert answers(base_url)


def test_the_server_is_local_and_sees_no_key(user: User, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("GATEWAY_KEY", "a-key")
    monkeypatch.setattr(secrets, "_variables", {"GATEWAY_KEY"})
    with serve(None, user):
        environment = server_record()["environment"]
    assert "GATEWAY_KEY" not in environment
    assert environment["OLLAMA_HOST"].startswith("http://127.0.0.1:")
    assert environment["OLLAMA_NO_CLOUD"] == environment["OLLAMA_NOPRUNE"] == "1"


def test_a_failed_start_points_to_the_log(
    user: User, root: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setenv("FAKE_FAILURE", "serve")
    with pytest.raises(AgentError, match=r"did not start.*ollama\.log"), serve(None, user):
        pass
    assert "serve failed" in (root / "ollama.log").read_text()


def test_an_error_after_a_crash_points_to_the_log(user: User) -> None:
    with pytest.raises(AgentError, match=r"No answer\.\n.*ollama\.log"), serve(None, user):
        os.kill(pid := server_record()["pid"], signal.SIGKILL)
        os.waitpid(pid, 0)
        raise AgentError("No answer.")


def test_other_errors_pass_unchanged(user: User) -> None:
    with pytest.raises(OSError, match=r"^mine$"), serve(None, user):
        raise OSError("mine")
