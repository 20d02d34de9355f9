"""Whatever happens to a conversation, a strict endpoint accepts the next request."""

import asyncio
from contextlib import suppress
from itertools import count

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from agent_cli import AgentError, tool
from agent_cli.assistant.assistant import Assistant
from agent_cli.assistant.frontend import Draft, Frontend
from agent_cli.assistant.options import Options
from agent_cli.assistant.session import Session
from agent_cli.assistant.workspace import Workspace
from agent_cli.config.resolve import Overrides
from agent_cli.storage import catalog
from agent_cli.system.environment import Environment
from tests.support.replies import Raw, delta, ending, failure, text


@tool
async def work(slow: bool = False):
    await asyncio.sleep(0.01 if slow else 0)


fragments = st.fixed_dictionaries(
    {
        "id": st.sampled_from(["", "same", "functions.work:0"]),
        "function": st.fixed_dictionaries(
            {
                "name": st.sampled_from(["work", "work", "no such", ""]),
                "arguments": st.sampled_from(["{}", '{"slow": true}', "", '{"slow', "[]", None]),
            }
        ),
    },
    optional={"index": st.integers(0, 2)},
)
replies = st.one_of(
    st.builds(
        lambda content, wanted, reason: Raw(
            [
                delta(reasoning_content="Hm."),
                delta(content=content),
                delta(tool_calls=wanted),
                ending(reason),
            ]
        ),
        st.sampled_from(["", " ", "Text.", "\ud800"]),
        st.lists(fragments, max_size=3),
        st.sampled_from(["stop", "tool_calls", "tool_calls", "length", "content_filter"]),
    ),
    st.sampled_from(
        [
            failure(400, "Refused."),
            failure(400, "The prompt is too long."),
            failure(503, "Busy.", Retry_After="0"),
            Raw([delta(content="Half"), 'data: {"error": {"code": 400}}\n\n']),
        ]
    ),
)
actions = st.one_of(
    st.tuples(st.sampled_from(["leave", "cancel", "steer"]), st.integers(0, 14)),
    st.tuples(st.sampled_from(["finish", "retry", "undo", "compact", "switch"]), st.integers(0, 1)),
    st.tuples(st.just("crash"), st.integers(0, 400)),
)


class User(Frontend):
    """Does one thing at one event of a turn."""

    def plan(self, action, moment):
        self.action = action
        self.moment = moment
        self.events = count()

    async def show(self, event):
        now = next(self.events) == self.moment
        if now and self.action == "leave":
            raise BrokenPipeError
        if now and self.action == "cancel":
            asyncio.current_task().cancel()

    def take_steering(self):
        return Draft("Also.") if self.action == "steer" else None


async def after_a_crash(session, user, bytes_lost):
    """The conversation, opened again from a file whose end was not written."""
    await session.aclose()
    if session.id:
        path = catalog.path_of(session.id)
        path.write_bytes(path.read_bytes()[: max(path.stat().st_size - bytes_lost, 1)])
        with suppress(AgentError):
            return await Session.open(session.assistant, user, resume=session.id)
    return await Session.open(session.assistant, user)


async def act(session, action):
    if action == "undo":
        session.take_back()
    elif action == "compact":
        await session.compact()
    elif action == "switch":
        model = session.assistant.settings.llm.endpoint.model
        await session.switch(session.assistant.overrides.changed(model=model + "2"))
    elif action == "retry":
        await session.retry()
    else:
        await session.send("Go.")


async def live_through(endpoint, script):
    options = Options(
        environment=Environment.of_process(),
        overrides=Overrides(values={"base_url": endpoint.url, "model": "m", "max_steps": 3}),
        functions=[work],
        configured_tools=False,
    )
    user = User()
    user.plan("finish", 0)
    async with Assistant.open(Workspace(options), user) as assistant:
        session = await Session.open(assistant, user)
        for action, number in [*script, ("finish", 0)]:
            user.plan(action, number)
            if action == "crash":
                session = await after_a_crash(session, user, number)
                continue
            with suppress(AgentError, BrokenPipeError, asyncio.CancelledError):
                await asyncio.create_task(act(session, action))
        await session.aclose()
    return session


@settings(
    derandomize=True,
    database=None,
    max_examples=150,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
@given(st.lists(replies, min_size=4, max_size=16), st.lists(actions, min_size=3, max_size=10))
def test_every_request_is_accepted_and_the_file_holds_the_same(endpoint, given_replies, script):
    endpoint.play(*given_replies, text("Fine."))
    session = asyncio.run(live_through(endpoint, script))
    assert endpoint.bodies
    assert endpoint.objections == []
    stored = catalog.read(session.id)
    assert stored.damaged_line is None
    assert stored.conversation.context() == session.conversation.context()
    assert stored.conversation.spent == session.conversation.spent
