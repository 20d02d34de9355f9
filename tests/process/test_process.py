import asyncio
import os
import signal
import sys
from pathlib import Path
from typing import Any

import pytest

from agent_cli import ToolError, run_command
from agent_cli.system.environment import Environment
from agent_cli.tooling.context import UNRESTRICTED, CallContext, calling
from agent_cli.util import secrets
from tests.toolbox.calls import wait_until_ended, written_pid

STUBBORN_CHILD = "trap '' TERM; sleep 600 & echo $! > pid"


def shell(script: str, **options: Any) -> dict[str, Any]:
    return asyncio.run(run_command(["sh", "-c", script], **options))


def test_the_result_holds_both_streams_and_the_exit_code() -> None:
    result = shell(r"cat; printf '\377' >&2; exit 3", stdin="é")
    assert result == {"exit_code": 3, "stdout": "é", "stderr": "\ufffd"}


def test_there_is_no_input_and_no_terminal() -> None:
    script = "import os, sys; print(repr(sys.stdin.read()), os.getsid(0) == os.getpid())"
    assert asyncio.run(run_command([sys.executable, "-c", script]))["stdout"] == "'' True\n"


def test_input_need_not_be_read() -> None:
    assert shell("true", stdin="a" * 5_000_000)["exit_code"] == 0


def test_api_keys_are_not_passed_on(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(secrets, "_variable_names", {"SOME_KEY"})
    monkeypatch.setenv("SOME_KEY", "hidden")
    monkeypatch.setenv("SOME_SETTING", "kept")
    assert shell("echo $SOME_KEY $SOME_SETTING")["stdout"] == "kept\n"


def test_a_flood_keeps_its_start_and_end() -> None:
    result = shell("echo first; yes | head -c 21000000; echo last")
    output = result["stdout"]
    assert output.startswith("first\n") and output.endswith("last\n")
    assert "[500,011 bytes were cut here]" in output and len(output) < 20_500_100
    assert result["dropped_bytes"] == 500_011


def test_the_group_ends_with_the_command(tmp_path: Path) -> None:
    assert shell(f"{STUBBORN_CHILD}; echo done", cwd=tmp_path)["stdout"] == "done\n"
    asyncio.run(wait_until_ended(int((tmp_path / "pid").read_text())))


def test_the_group_ends_at_the_time_limit(tmp_path: Path) -> None:
    with pytest.raises(ToolError, match=r"(?s)time limit of 1 s.*stdout so far: begun"):
        shell(f"{STUBBORN_CHILD}; echo begun; wait", cwd=tmp_path, timeout=1)
    asyncio.run(wait_until_ended(int((tmp_path / "pid").read_text())))


@pytest.mark.parametrize("presses", [1, 2])
def test_the_group_ends_on_cancellation(tmp_path: Path, presses: int) -> None:
    async def interrupt() -> bool:
        argv = ["sh", "-c", f"{STUBBORN_CHILD}; wait"]
        task = asyncio.create_task(run_command(argv, cwd=tmp_path))
        pid = await written_pid(tmp_path / "pid")
        for _ in range(presses):
            task.cancel()
            await asyncio.sleep(0)
        await wait_until_ended(pid)
        await asyncio.wait([task])
        return task.cancelled()

    assert asyncio.run(interrupt())


def test_a_daemon_that_holds_the_pipes_is_not_waited_for() -> None:
    script = "import subprocess as s; print(s.Popen(['sleep', '600'], start_new_session=True).pid)"
    result = asyncio.run(run_command([sys.executable, "-c", script]))
    os.kill(int(result["stdout"]), signal.SIGKILL)
    assert result["exit_code"] == 0


@pytest.mark.parametrize(
    ("argv", "cause"), [(["no-such-program"], "No such file"), (["echo", "\0"], "null byte")]
)
def test_a_failed_start_is_a_tool_error(argv: list[str], cause: str) -> None:
    with pytest.raises(ToolError, match=f"Cannot start {argv[0]}.*{cause}"):
        asyncio.run(run_command(argv))


def test_a_string_is_refused_as_argv() -> None:
    with pytest.raises(TypeError, match="list of words"):
        asyncio.run(run_command("ls -l"))


def watch(script, cwd, show):
    environment = Environment(cwd, os.environ)
    with calling(CallContext(environment=environment, restrictions=UNRESTRICTED, show_output=show)):
        return shell(script, timeout=30)


def test_output_is_shown_while_the_command_runs_with_split_keys_masked(tmp_path, monkeypatch):
    monkeypatch.setattr(secrets, "_values", {"sk-0123 456789abcdef"})
    shown = []

    def show(text):
        shown.append(text)
        (tmp_path / f"seen{len(shown)}").touch()

    wait = "until [ -e seen{} ]; do sleep 0.02; done".format
    script = rf"printf 'one\nsk-0123 '; {wait(1)}; printf '456789abcdef\n\303'; {wait(2)}"
    watch(rf"{script}; printf '\251'", tmp_path, show)
    assert shown == ["one\n", f"{secrets.MASK}\n", "é"]


def test_only_the_latest_of_a_flood_is_shown(tmp_path):
    shown = []
    watch("yes | head -c 20000000; echo last", tmp_path, shown.append)
    assert max(map(len, shown)) < 8_100 and len("".join(shown)) < 1_010_000
    assert shown[-1].endswith(("last\n", "as it comes.]\n"))


@pytest.mark.parametrize(
    ("command", "said"),
    [
        ("git commit --amend --allow-empty", "Nobody can use an editor"),
        ("git rebase -i --root", "Nobody can use an editor"),
        ("$EDITOR notes", "Nobody can use an editor"),
        ("$VISUAL notes", "Nobody can use an editor"),
        ("echo url=https://example.invalid | git credential fill", "Nobody can type a password"),
        ("echo paged | $PAGER >&2", "paged"),
    ],
)
def test_nothing_waits_for_a_person(tmp_path, monkeypatch, command, said):
    waits = tmp_path / "waits"
    waits.write_text("#!/bin/sh\nexec sleep 600\n")
    waits.chmod(0o755)
    for name in ("EDITOR", "VISUAL", "GIT_EDITOR", "GIT_ASKPASS", "PAGER"):
        monkeypatch.setenv(name, str(waits))
    (tmp_path / "config").write_text(
        f"[user]\nname = Test\nemail = test@example.invalid\n[sequence]\neditor = {waits}\n"
        f"[core]\neditor = {waits}\naskPass = {waits}\n[credential]\nhelper =\n"
    )
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "config"))
    script = f"git init -q && git commit -q --allow-empty -m one && {command}"
    assert said in shell(script, cwd=tmp_path, timeout=30)["stderr"]
