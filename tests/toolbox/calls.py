"""Calls the bundled tools the way a model does, one conversation for each Caller."""

import asyncio
import subprocess
from collections.abc import Iterable
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from agent_cli.system.environment import Environment
from agent_cli.tooling.context import UNRESTRICTED, CallContext, Restrictions, SeenFiles, calling
from agent_cli.tooling.tool import AnyTool
from tests.support.running import run_tool


class Caller:
    def __init__(self, tools: Iterable[AnyTool]) -> None:
        self.tools = {tool.name: tool for tool in tools}
        self.questions: list[Any] = []
        self.allowed = True
        self.context: dict[str, Any] = {}
        self.last: Any = None
        """The whole result of the latest call."""
        self._seen: dict[str, str] = {}

    def __call__(self, name: str, /, **arguments: object) -> Any:
        return asyncio.run(self.run(name, **arguments))

    async def run(self, name: str, /, **arguments: object) -> Any:
        tools = self.tools.values()
        seen_files = SeenFiles(earlier=lambda path: self._seen.get(str(path)))
        context = {**self.context, "seen_files": seen_files}
        message = await run_tool(
            tools, name, arguments, asked=self.questions, allowed=self.allowed, **context
        )
        if message.status == "ok":
            self._seen |= seen_files.recorded
        self.last = message
        # The notes stand among the fields, as they do for the model.
        is_object = isinstance(message.value, dict)
        return message.value | message.notes if is_object else message.value

    @contextmanager
    def directly(self, may_read=None, **context):
        """The tools as plain functions, within the context of one call."""
        restrictions = Restrictions(may_read=may_read) if may_read else UNRESTRICTED
        context = {"environment": Environment.of_process(), **context}
        with calling(CallContext(restrictions=restrictions, **context)):
            yield self.tools


async def written_pid(file: Path) -> int:
    async with asyncio.timeout(30):
        while not (file.exists() and file.read_text().endswith("\n")):
            await asyncio.sleep(0.01)
    return int(file.read_text())


async def wait_until_ended(pid: int) -> None:
    """Raises TimeoutError if the process lives on. A zombie counts as ended."""
    state = ["ps", "-o", "stat=", "-p", str(pid)]
    async with asyncio.timeout(30):
        while subprocess.run(state, capture_output=True).stdout.strip()[:1] not in (b"", b"Z"):
            await asyncio.sleep(0.01)
