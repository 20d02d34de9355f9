"""An open SQL source, whose tools are called as a model calls them."""

import asyncio
import json
from contextlib import AsyncExitStack
from decimal import Decimal

from agent_cli.sources import module_of
from agent_cli.system.environment import Environment
from agent_cli.tooling.source import SourceConfig
from agent_cli.tooling.toolbox import load_toolbox
from tests.support.running import run_tool

FOR_A_SCRIPT = 50_000_000


class Opened:
    """The source `shop`. A call gives what the model reads, with decimals as Decimal."""

    def __init__(self, kind, value, base, *, required=True, **variables):
        self._runner = asyncio.Runner()
        self._stack = AsyncExitStack()
        self.asked = []
        environment = Environment(base, {"HOME": str(base), **variables})
        entry = SourceConfig(kind, "shop", value, base, environment, required=required)
        try:
            opening = module_of(kind).open_source(entry)
            self.source = self.wait(self._stack.enter_async_context(opening))
        except BaseException:
            self._runner.close()
            raise
        self.tools = [*self.source.tools, *load_toolbox(self.source.toolbox, print)]

    def close(self):
        with self._runner:
            self.wait(self._stack.aclose())

    def wait(self, coroutine):
        return self._runner.run(asyncio.wait_for(coroutine, 120))

    async def message(self, name, arguments, **context):
        context = {"asked": self.asked, "sources": {"shop": self.source}, **context}
        return await run_tool(self.tools, name, arguments, **context)

    def __call__(self, name, /, **arguments):
        text = self.wait(self.message(name, arguments)).text
        return json.loads(text, parse_float=Decimal) if text.startswith("{") else text

    def query(self, sql):
        return self("shop_query", sql=sql)

    def rows(self, sql):
        result = self.query(sql)
        assert "rows" in result, result
        return result["rows"]

    def schema(self, name=""):
        """All of it as one text."""
        result = self("shop_schema", name=name)
        return "\n".join([*result["schema"], result.get("note", "")])
