"""Which calls run outside a sandbox that is on, and who may approve that."""

import asyncio
import os
import shutil
from dataclasses import dataclass, replace

import pytest

from agent_cli.core.hooks import Hook
from agent_cli.permissions.approval import Approval, Approvals
from agent_cli.permissions.check import PermissionCheck
from agent_cli.permissions.policy import Policy
from agent_cli.permissions.rules import parse_rule
from agent_cli.sandbox.sandbox import Sandbox
from agent_cli.sources import commands
from agent_cli.system.environment import Environment
from agent_cli.tooling.source import SourceConfig
from agent_cli.tooling.toolbox import load_toolbox
from tests.support.running import run_checked

pytestmark = pytest.mark.skipif(not shutil.which("bwrap"), reason="needs bubblewrap")
TOUCH = "touch ../outside"


@dataclass
class AllowedByHook(Hook):
    check: PermissionCheck

    @property
    def policy(self):
        return self.check.policy

    async def around_call(self, pending, proceed):
        return await self.check.around_call(replace(pending, hook_decision="allow"), proceed)


class User:
    """Has `run_shell` and the `[commands]` tool `touch`, and gives `answer` to every question."""

    def __init__(self, policy):
        self.policy = policy
        self.answer = Approval(False)
        self.asked = []
        self.has_hook = False
        self._approvals = Approvals(ask=self._ask)

    def configure(self, **settings):
        if "saved" in settings:
            settings["saved"] = [parse_rule(settings["saved"], "allow")]
        kinds = [kind for kind in ("allow", "deny") if kind in settings]
        settings["rules"] = [parse_rule(settings.pop(kind), kind) for kind in kinds]
        self.policy = replace(self.policy, **settings)

    def call(self, name, **arguments):
        """The result's status and approver, and whether the call wrote outside the sandbox."""
        result = asyncio.run(self._run(name, arguments))
        outside = self.policy.root.parent / "outside"
        got_out = outside.exists()
        outside.unlink(missing_ok=True)
        return result.status, result.approved_by, got_out

    def leave(self, command=TOUCH):
        return self.call("run_shell", command=command, unsandboxed=True)

    async def _ask(self, request):
        self.asked.append(request)
        return self.answer

    async def _run(self, name, arguments):
        check = PermissionCheck(self.policy, self._approvals)
        entry = SourceConfig("commands", "touch", TOUCH, self.policy.root, self.policy.environment)
        async with commands.open_source(entry) as source:
            tools = [*source.tools, *load_toolbox(["run_shell"], pytest.fail)]
            hook = AllowedByHook(check) if self.has_hook else check
            return await run_checked(hook, tools, name, arguments)


@pytest.fixture
def user(tmp_path):
    root = tmp_path / "project"
    root.mkdir()
    environment = Environment(root, {"PATH": os.environ["PATH"], "HOME": str(tmp_path)})
    with Sandbox(environment, root) as sandbox:
        yield User(Policy(environment=environment, root=root, sandbox=sandbox))


@pytest.mark.parametrize("is_untrusted", [False, True])
@pytest.mark.parametrize(
    ("settings", "approver"),
    [
        ({}, None),
        ({"approve_all": True}, None),
        ({"allow": "run_shell"}, None),
        ({"allow": "run_shell(touch *)"}, None),
        ({"allow": "run_shell_network"}, None),
        ({"allow": "run_shell_unsandboxed(ls *)"}, None),
        ({"allow": "run_shell_unsandboxed"}, "rule"),
        ({"saved": "run_shell_unsandboxed(touch *)"}, "rule"),
        ({"saved": "run_shell(touch *)"}, None),
        ({"allow": "run_shell_unsandboxed", "deny": "run_shell(touch *)"}, None),
        ({"allow": "run_shell_unsandboxed", "deny": "run_shell_unsandboxed"}, None),
        ({"allow": "run_shell_unsandboxed", "deny": "run_shell_unsandboxed(touch *)"}, None),
        ({"allow": "run_shell_unsandboxed", "mode": "plan"}, None),
    ],
)
def test_what_lets_a_command_out(user, settings, approver, is_untrusted):
    user.configure(asks_in_sandbox=is_untrusted, **settings)
    assert user.leave() == (("ok", approver, True) if approver else ("denied", None, False))


def test_always_covers_only_what_the_question_names(user):
    user.configure(asks_in_sandbox=True)
    user.answer = Approval(True, always=True)
    assert user.call("run_shell", command=TOUCH) == ("ok", "user", False)
    assert user.leave() == ("ok", "user", True)
    inside, outside = user.asked
    assert (inside.warning, inside.rules) == ("", ("run_shell(touch *)",))
    assert "outside the sandbox" in outside.warning
    assert outside.rules == ("run_shell_unsandboxed(touch *)",)

    user.answer = Approval(False)
    assert user.leave() == ("ok", "rule", True)
    assert user.leave("mkdir ../outside") == ("denied", None, False)
    assert user.call("run_shell", command=TOUCH) == ("ok", "rule", False)


def test_a_command_with_the_network_stays_inside(user):
    user.configure(approve_all=True)
    assert user.call("run_shell", command=TOUCH, network=True) == ("denied", None, False)
    user.configure(allow="run_shell_network")
    assert user.call("run_shell", command=TOUCH, network=True)[::2] == ("ok", False)


def test_a_hook_spares_no_question_and_lifts_no_deny(user):
    user.has_hook = True
    assert user.leave() == ("denied", None, False)
    assert len(user.asked) == 1
    user.configure(deny="run_shell(touch *)")
    assert user.leave() == ("denied", None, False)
    assert user.leave("PROGRAM=touch; $PROGRAM ../outside") == ("denied", None, False)


def test_a_commands_tool_is_confined_once_it_runs_by_a_rule(user):
    user.answer = Approval(True, always=True)
    assert user.call("touch") == ("ok", "user", True)
    assert "later calls will run inside the sandbox" in user.asked[0].warning
    assert user.call("touch") == ("ok", "rule", False)
    user.configure(allow="touch")
    assert user.call("touch") == ("ok", "rule", False)
