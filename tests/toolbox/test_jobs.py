"""Background jobs, through the permission check, in the sandbox and outside it."""

import asyncio
import fcntl
import shutil
import subprocess
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import pytest

from agent_cli.permissions.approval import Approvals
from agent_cli.permissions.check import PermissionCheck
from agent_cli.permissions.policy import Policy
from agent_cli.permissions.rules import parse_rule
from agent_cli.process import jobs
from agent_cli.sandbox.sandbox import Sandbox
from agent_cli.system.environment import Environment
from agent_cli.tooling.toolbox import load_toolbox
from agent_cli.undo.checkpoints import Checkpoints
from agent_cli.util import secrets
from tests.support.command import wait_until
from tests.support.replies import calls, text
from tests.support.running import run_checked

needs_sandbox = pytest.mark.skipif(not shutil.which("bwrap"), reason="needs bubblewrap")
in_both_places = pytest.mark.parametrize(
    "sandboxed", [False, pytest.param(True, marks=needs_sandbox)]
)
# A lock shows through the sandbox whether the command lives, which a process id does not.
HOLD_LOCK = (
    'python3 -c \'import fcntl, time; fcntl.flock(f := open("lock", "w"), fcntl.LOCK_EX); '
    'open("up", "w"); time.sleep(60)\''
)


def denials(*rules):
    return [parse_rule(rule, "deny") for rule in rules]


class Model(ExitStack):
    """Makes calls under --yes, each on an event loop of its own."""

    def __init__(self, work):
        super().__init__()
        self.jobs = jobs.Jobs()
        self.results = work.parent / "results"
        self.policy = Policy(environment=Environment.of_process(), root=work, approve_all=True)
        self._tools = load_toolbox(["run_shell", "read_file", "write_file"], pytest.fail)

    def use_sandbox(self, wanted=True):
        if wanted:
            sandbox = self.enter_context(Sandbox(self.policy.environment, self.policy.root))
            self.policy = replace(self.policy, sandbox=sandbox)

    def __call__(self, name, **arguments):
        check = PermissionCheck(self.policy, Approvals())
        context = {"jobs": self.jobs, "saved_results": self.results, "writable": (Path.cwd(),)}
        message = asyncio.run(run_checked(check, self._tools, name, arguments, **context))
        notes = " ".join(message.notes.values())
        return message.value | {"note": notes} if notes else message.value

    def start(self, command):
        """The job's file of output."""
        return Path(self("run_shell", command=command, background=True)["saved_to"])

    def ending(self):
        wait_until(lambda: not self.jobs.running)
        (ending,) = self.jobs.take_endings()
        return ending


@pytest.fixture
def model(work):
    with Model(work) as model:
        yield model
        asyncio.run(model.jobs.aclose())


def is_locked(directory):
    with (directory / "lock").open() as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


@in_both_places
def test_a_job_outlives_its_call_until_it_is_stopped(model, work, sandboxed):
    model.use_sandbox(sandboxed)
    log = model.start(f"echo out; printf err >&2; trap '' TERM; {HOLD_LOCK}")
    wait_until((work / "up").exists)
    wait_until(lambda: model("read_file", path=str(log))["text"] == "out\nerr")
    assert model("run_shell", command="echo beside")["stdout"] == "beside\n"
    assert is_locked(work)
    assert "was stopped" in model("stop_job", job=1)
    wait_until(lambda: not is_locked(work))
    assert (model.jobs.running, model.jobs.take_endings()) == (0, [])


@in_both_places
def test_the_model_is_told_who_reaches_a_sandboxed_job(model, sandboxed):
    model.use_sandbox(sandboxed)
    started = model("run_shell", command="true", background=True)["result"]
    assert ("the user's browser does not" in started) == sandboxed


def test_the_model_is_told_once_how_a_job_ended(model):
    log = model.start("exit 3")
    assert model.ending() == f"Background job 1 (exit 3) ended with exit code 3. Its output: {log}"
    assert model.jobs.take_endings() == []
    assert "exit code 3" in model("stop_job", job=1)
    assert model("stop_job", job=2) == {"error": "There is no job 2. None is running."}


def test_a_job_that_cannot_start_takes_no_number(model):
    assert "did not start" in model("run_shell", command="echo \0", background=True)["error"]
    assert model("run_shell", command="true", background=True)["job"] == 1


def test_the_number_of_running_jobs_is_limited(model, monkeypatch):
    monkeypatch.setattr(jobs, "MAX_RUNNING_JOBS", 1)
    model.start("sleep 60")
    assert "Stop one" in model("run_shell", command="true", background=True)["error"]


def test_rules_bind_jobs_and_stop_job(model):
    model.policy = replace(model.policy, rules=denials("run_shell(rm *)", "stop_job"))
    assert "denies" in model("run_shell", command="rm a", background=True)["error"]
    assert "denies" in model("stop_job", job=1)["error"]


def test_the_output_is_private_and_read_only_also_in_the_next_conversation(model, work):
    log = model.start("echo heron")
    model.ending()
    model.results = work.parent / "other results"
    assert model("read_file", path=str(log))["text"] == "heron\n"
    assert "only be read" in model("write_file", path=str(log), content="")["error"]
    assert log.stat().st_mode & 0o777 == 0o600


def test_no_part_of_a_key_reaches_the_file(model, work, monkeypatch):
    monkeypatch.setattr(secrets, "_values", {"sk-0123456789abcdef"})
    wait = "until [ -e go ]; do sleep 0.02; done"
    log = model.start(rf"printf 'key: sk-0123456'; {wait}; printf '789abcdef\n1%%\r\e[31m9%%'")
    wait_until(lambda: log.read_text() == "key: ")
    (work / "go").touch()
    model.ending()
    assert log.read_text() == f"key: {secrets.MASK}\n9%"


@pytest.mark.parametrize("flood", ["yes é", "yes é | tr -d '\\n'"])
def test_a_flood_keeps_its_start_and_its_end(model, flood):
    log = model.start(f"echo first; {flood} | head -c 12000000; echo last")
    model.ending()
    output = log.read_text()
    assert output.startswith("first\n") and output.endswith("last\n")
    assert output.count("was cut here") == 1
    assert log.stat().st_size <= 5_000_000


@in_both_places
def test_what_a_command_leaves_running_is_stopped_and_reported(model, work, sandboxed):
    model.use_sandbox(sandboxed)
    (work / "start.sh").write_text(f"{HOLD_LOCK} >log 2>&1 &\nuntil [ -e up ]; do sleep .02; done")
    result = model("run_shell", command="sh start.sh; exit 4")
    assert "background=true" in result.pop("note")
    assert result == {"exit_code": 4, "stdout": "", "stderr": ""}
    wait_until(lambda: not is_locked(work))
    model.start("sleep 60 &")
    assert "without &" in model.ending()
    assert "note" not in model("run_shell", command="sleep 0.01 & wait; echo 'a & b'")


@needs_sandbox
def test_a_failure_that_the_sandbox_caused_names_the_way_out(model):
    model.use_sandbox()
    assert "unsandboxed=true" in model("run_shell", command="touch .git/a")["note"]
    assert "note" not in model("run_shell", command="false")
    model.start("touch .git/a")
    assert "unsandboxed=true" in model.ending()
    model.policy = replace(model.policy, rules=denials("run_shell_unsandboxed"))
    assert "unsandboxed" not in model("run_shell", command="touch .git/a")["note"]


@needs_sandbox
def test_a_job_that_loses_a_guard_says_so(model, work):
    model.use_sandbox()
    model.start(HOLD_LOCK)
    wait_until((work / "up").exists)
    (work / ".agent").rmdir()
    assert ".agent was removed or replaced" in model.ending()


@needs_sandbox
def test_undo_warns_of_a_job_and_ignores_its_placeholders(model, work):
    checkpoints = Checkpoints(Environment.of_process(), work, work.parent / "store", pytest.fail)
    model.use_sandbox()
    model.start("sleep 60")
    assert (work / ".git").is_dir() and not checkpoints.in_repository
    subprocess.run(["git", "init", "-q"], check=True)
    model("stop_job", job=1)

    starting = checkpoints.begin(None)
    starting.before_change(None)
    model.start("sleep 60")
    (work / "new").touch()
    starting.finish()
    plan = checkpoints.plan()
    assert plan.removed == ["new"] and "background job" in plan.warnings[0]

    stopping = checkpoints.begin(None)
    stopping.before_change(None)
    model("stop_job", job=2)
    assert stopping.finish() is None
    assert checkpoints.plan(plan.ids).warnings == ()


@pytest.mark.parametrize("flag", ["--yes", pytest.param("--sandbox", marks=needs_sandbox)])
def test_a_job_ends_when_agent_is_killed(agent, endpoint, flag):
    start = ("run_shell", {"command": HOLD_LOCK, "background": True})
    endpoint.play(calls(start), calls(("run_shell", {"command": "sleep 5"})))
    process = agent.start("ask", "--toolbox", "run_shell", flag, "go")
    wait_until(lambda: (agent.cwd / "up").exists() and len(endpoint.bodies) > 1)
    process.kill()
    wait_until(lambda: not is_locked(agent.cwd))


def test_a_run_with_a_job_replays(agent, endpoint):
    start = ("run_shell", {"command": "sleep 60", "background": True})
    endpoint.play(calls(start), calls(("stop_job", {"job": 1})), text("Done."))
    for flag in ("--record", "--replay"):
        assert (
            agent("ask", "--toolbox", "run_shell", "--yes", flag, "r.json", "go").out == "Done.\n"
        )


@needs_sandbox
def test_the_chat_lists_and_stops_jobs_and_switches_the_sandbox(agent, endpoint):
    endpoint.play(calls(("run_shell", {"command": "sleep 60", "background": True})), text("Up."))
    chat = agent.chat("--toolbox", "run_shell", "--yes")
    chat.send("/jobs", until="No job has been started")
    chat.send("go", until="Up.")
    chat.send("/jobs", until="Job 1 is running: sleep 60")
    chat.send("/sandbox", until="Job 1 keeps running outside the sandbox")
    chat.send("/jobs stop 7", until="These are running: 1")
    chat.send("/jobs stop all", until="Job 1 was stopped")
    chat.send("again")
    wait_until(lambda: len(endpoint.bodies) == 3)
    told = str(endpoint.contents("user")[-1])
    assert "job 1 (sleep 60) was stopped" in told and "sandbox" in told
