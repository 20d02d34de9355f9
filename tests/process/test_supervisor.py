"""One table of promises, which every way to run a program keeps."""

import asyncio
import os
import signal
import subprocess
import sys
import time
from decimal import Decimal

import pytest

from agent_cli.process.child import Program, StartError, run_detached
from agent_cli.process.run import run, run_blocking
from agent_cli.process.streams import connect
from agent_cli.process.worker import MemoryLimitError, TimeLimitError, Worker, WorkerError
from tests.toolbox.calls import wait_until_ended, written_pid

STUBBORN_CHILD = "trap '' TERM; sleep 600 & echo $! > pid"
PATH = {"PATH": os.defpath}


@pytest.fixture(params=["blocking", "async"])
def shell(request, tmp_path):
    def run_script(script, *, timeout=60, max_memory=None, **options):
        program = Program(["/bin/sh", "-c", script], PATH, tmp_path, max_memory)
        if request.param == "blocking":
            return run_blocking(program, timeout=timeout, **options)
        return asyncio.run(run(program, timeout=timeout, **options))

    return run_script


def assert_ends(pid_file):
    asyncio.run(wait_until_ended(int(pid_file.read_text())))


def test_both_streams_and_the_exit_code(shell):
    assert shell("cat; echo b >&2; exit 3", stdin=b"a") == (3, b"a", b"b\n", 0, False)


def test_nothing_is_inherited(shell, monkeypatch):
    monkeypatch.setenv("OURS", "1")
    assert shell('cat; echo "[$OURS]"').stdout == b"[]\n"


def test_a_flood_keeps_its_start_and_end(shell):
    finished = shell("printf first; yes | head -c 100000; printf final", max_output=5)
    assert finished.stdout == b"first\n[100,000 bytes were cut here]\nfinal"
    assert finished.dropped_bytes == 100_000


def test_the_group_ends_with_the_program(shell, tmp_path):
    assert shell(STUBBORN_CHILD).left_processes
    assert_ends(tmp_path / "pid")


def test_the_group_ends_at_the_time_limit(shell, tmp_path):
    finished = shell(f"{STUBBORN_CHILD}; echo begun; wait", timeout=1)
    assert (finished.exit_code, finished.stdout) == (None, b"begun\n")
    assert_ends(tmp_path / "pid")


def test_a_program_that_closes_its_output_is_waited_for(shell):
    assert shell("exec >&- 2>&-; sleep 0.2; exit 4").exit_code == 4


def test_memory_is_limited(shell):
    finished = shell(f"{sys.executable} -c 'bytearray(10**9)'", max_memory=200_000_000)
    assert b"MemoryError" in finished.stderr


def test_a_failed_start_names_the_program():
    with pytest.raises(StartError, match=r"Cannot start no-such-program.*No such file"):
        run_blocking(Program(["no-such-program"]), timeout=1)


@pytest.mark.parametrize(
    "start",
    [
        "run_blocking(program, timeout=600)",
        "asyncio.run(run(program, timeout=600))",
        "asyncio.run(agent_cli.run_command(program.argv, timeout=600))",
        "Child(program).wait()",
        "asyncio.run(stay_connected())",
        "run_interactive(Program(['/bin/sh', '-c', 'echo $$ > pid; exec sleep 600'], cwd=here))",
        "Worker(max_memory=10**9).call_blocking('os:system', f'cd {here}; {script}', timeout=600)",
    ],
)
def test_nothing_outlives_a_kill_9(start, tmp_path):
    code = f"""
import asyncio, pathlib, agent_cli
from agent_cli.process.child import *
from agent_cli.process.run import *
from agent_cli.process.streams import connect
from agent_cli.process.watchdog import removed_if_orphaned
from agent_cli.process.worker import Worker
here = pathlib.Path.cwd()
script = "sleep 0.2; {STUBBORN_CHILD}; wait"
program = Program(["/bin/sh", "-c", script], cwd=here)
async def stay_connected():
    async with connect(program, max_line_bytes=10) as child:
        await child.wait()
with removed_if_orphaned(here / "it's $a\\nb"):
    {start}
"""
    scratch = tmp_path / "it's $a\nb"
    (scratch / "inner").mkdir(parents=True)
    with subprocess.Popen([sys.executable, "-c", code], cwd=tmp_path) as parent:
        asyncio.run(written_pid(tmp_path / "pid"))
        time.sleep(0.1)
        parent.kill()
    assert_ends(tmp_path / "pid")
    deadline = time.monotonic() + 20
    while scratch.exists() and time.monotonic() < deadline:
        time.sleep(0.05)
    assert list(tmp_path.glob("it*")) == []


def test_a_detached_program_leaves_its_daemon(tmp_path):
    program = Program(["/bin/sh", "-c", "sleep 600 & echo $! > pid"], PATH, tmp_path)
    assert run_detached(program, timeout=30) == 0
    os.kill(int((tmp_path / "pid").read_text()), signal.SIGKILL)


def test_a_connected_child_is_stopped_by_the_end_of_its_input(tmp_path):
    async def talk():
        program = Program(["/bin/sh", "-c", f"{STUBBORN_CHILD}; cat; exit 5"], PATH, tmp_path)
        async with connect(program, max_line_bytes=100) as child:
            child.stdin.write(b"hello\n")
            await child.stdin.drain()
            return await child.stdout.readline(), await child.stop()

    assert asyncio.run(talk()) == (b"hello\n", 5)
    assert_ends(tmp_path / "pid")


@pytest.fixture
def worker():
    with Worker(max_memory=300_000_000) as worker:
        yield worker


def test_a_worker_passes_values_and_errors_and_lives_on(worker):
    pid = worker.call_blocking("os:getpid", timeout=60)
    assert worker.call_blocking("operator:neg", Decimal("1.10"), timeout=60) == Decimal("-1.10")
    assert worker.call_blocking("builtins:print", "noise", timeout=60) is None
    assert worker.call_blocking("agent_cli.util.text:one_line", "a\nb", 9, timeout=60) == "a b"
    with pytest.raises(ValueError, match="invalid literal"):
        worker.call_blocking("builtins:int", "x", timeout=60)
    assert asyncio.run(worker.call("os:getpid", timeout=60)) == pid != os.getpid()


@pytest.mark.parametrize(
    ("call", "timeout", "error", "message"),
    [
        (("time:sleep", 600), 0.3, TimeLimitError, "0.3 s"),
        (("builtins:bytearray", 10**9), 60, MemoryLimitError, "300 MB"),
        (("os:_exit", 9), 60, WorkerError, "code 9"),
    ],
)
def test_a_worker_starts_again_after_a_limit(worker, call, timeout, error, message):
    with pytest.raises(error, match=message):
        worker.call_blocking(*call, timeout=timeout)
    assert worker.call_blocking("builtins:abs", -1, timeout=60) == 1


def test_a_worker_reports_progress(worker):
    seen = []
    code = "import sys; sys.count = lambda progress: [progress(n, 2) for n in (1, 2)] and 'done'"
    worker.call_blocking("builtins:exec", code, timeout=60)
    assert (
        worker.call_blocking("sys:count", timeout=60, on_progress=lambda *step: seen.append(step))
        == "done"
    )
    assert seen == [(1, 2), (2, 2)]


def test_cancelling_ends_a_worker(worker):
    async def cancel():
        pid = await worker.call("os:getpid", timeout=60)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(worker.call("time:sleep", 600, timeout=600), 0.2)
        await wait_until_ended(pid)

    asyncio.run(cancel())


def test_a_worker_imports_installed_packages_and_nothing_from_a_project(
    worker, tmp_path, monkeypatch
):
    (tmp_path / "planted.py").write_text("def run(): pass")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    assert worker.call_blocking("pydantic_core:to_json", 1, timeout=60) == b"1"
    with pytest.raises(ModuleNotFoundError):
        worker.call_blocking("planted:run", timeout=60)
