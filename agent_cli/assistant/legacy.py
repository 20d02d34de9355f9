"""The earlier interface of Assistant, until the front ends have moved to Session."""

# mypy: ignore-errors
# ruff: noqa
from contextlib import AsyncExitStack, asynccontextmanager

from agent_cli.assistant.assistant import Assistant
from agent_cli.assistant.session import Session, open_session
from agent_cli.assistant.workspace import Workspace


class Legacy:
    def __init__(self, options, frontend, session=None):
        self._frontend = frontend
        self._s = session
        self._batch = None
        self._stack = AsyncExitStack()
        if not session:
            self._workspace = Workspace(options)

    def __getattr__(self, name):
        if not self._s:
            if name == "model_in_use":
                return self._workspace.settings.llm
            return None if name == "conversation_id" else getattr(self._workspace, name)
        if name == "conversation_id":
            return self._s.id
        if name == "running_jobs":
            return self._s.jobs.running
        return getattr(self._s if hasattr(self._s, name) else self._s.assistant, name)

    async def __aenter__(self):
        self._s = await self._stack.enter_async_context(
            open_session(self._workspace, self._frontend)
        )
        return self

    async def __aexit__(self, *_):
        await self._stack.aclose()

    def may_read(self, path):
        return self._s.assistant.may_read(path)

    def clone(self, frontend, hooks=()):
        from agent_cli.assistant.assistant import Batch

        a = self._s.assistant
        if not self._batch:
            self._batch = Batch(a.new_budget(), a.new_checkpointing(None))
            self._stack.push_async_callback(self._batch.checkpointing.finish)
        session = _now(Session.open(a, frontend, batch=self._batch, hooks=hooks))
        self._stack.push_async_exit(session)
        return Legacy(None, frontend, session)

    @asynccontextmanager
    async def independent_conversation(self, frontend, **more):
        async with await Session.open(self._s.assistant, frontend, **more) as session:
            yield Legacy(None, frontend, session)

    def start_new(self):
        self._s = _now(Session.open(self._s.assistant, self._frontend, replacing=self._s))

    def fork(self):
        old = self._s
        self._s = _now(Session.open(old.assistant, self._frontend, replacing=old, fork=True))

    async def resume(self, id):
        old = self._s
        self._s = await Session.open(old.assistant, self._frontend, replacing=old, resume=id)


def _now(coroutine):
    try:
        coroutine.send(None)
    except StopIteration as done:
        return done.value
    raise RuntimeError("it had to wait")
