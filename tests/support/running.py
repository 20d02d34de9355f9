"""Calls a tool the way a model's reply does: through the Runner."""

import json
from pathlib import Path

from agent_cli.messages import Call
from agent_cli.tooling.context import CallContext
from agent_cli.tooling.permissions import Consent, Decision, Permissions
from agent_cli.tooling.runner import Runner


async def run_tool(tools, name, arguments, *, asked=None, allowed=True, timeout=60, **context):
    """The ToolMessage. Each consent question is added to `asked`, and answered with `allowed`."""

    async def answer(question):
        if asked is not None:
            asked.append(question)
        return Decision(allowed)

    runner = Runner(
        permissions=Permissions(Consent(warn=print, ask=answer), Path.cwd()),
        timeout=timeout,
        result_limit=90_000,
        context=CallContext(**context),
    )
    return await runner.run(Call("1", name, json.dumps(arguments)), {t.name: t for t in tools})
