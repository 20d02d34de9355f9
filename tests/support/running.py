"""Calls a tool the way a model's reply does: through the permission check."""

from agent_cli.core.conversation import Conversation
from agent_cli.core.hooks import PendingCall, TurnContext, run_call
from agent_cli.messages import Call
from agent_cli.permissions.approval import Approval, Approvals
from agent_cli.permissions.check import PermissionCheck
from agent_cli.permissions.policy import Policy
from agent_cli.system.environment import Environment
from agent_cli.tooling.context import CallContext
from agent_cli.tooling.runner import Limits
from agent_cli.util.json_values import to_json


async def ignore(event):
    pass


async def run_checked(check, tools, name, arguments, *, timeout=60, limit=90_000, **context):
    """The ToolMessage of a call that passes through this PermissionCheck."""
    pending = PendingCall(
        call=Call("1", name, to_json(arguments)),
        tools={tool.name: tool for tool in tools},
        context=CallContext(environment=check.policy.environment, **context),
        turn=TurnContext(conversation=Conversation(), emit=ignore),
        limits=Limits(timeout=timeout, result_bytes=limit),
    )
    return await run_call([check], pending)


async def run_tool(tools, name, arguments, *, asked=None, allowed=True, **options):
    """The ToolMessage. Each approval request is added to `asked`, and answered with `allowed`."""

    async def answer(request):
        if asked is not None:
            asked.append(request)
        return Approval(allowed)

    environment = Environment.of_process()
    policy = Policy(environment=environment, root=environment.cwd)
    check = PermissionCheck(policy, Approvals(ask=answer))
    return await run_checked(check, tools, name, arguments, **options)
