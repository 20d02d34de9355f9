"""Whatever happens to a conversation, a strict endpoint accepts the next request."""

import asyncio
from contextlib import aclosing, suppress

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from agent_cli import AgentError, tool
from agent_cli.assistant.assistant import Assistant
from agent_cli.assistant.connector import Connector
from agent_cli.assistant.store import shelf
from agent_cli.assistant.store.journal import Journal
from agent_cli.config.file import Config
from agent_cli.config.resolve import Choice
from agent_cli.core.compaction import compact
from agent_cli.core.conversation import Undo
from agent_cli.messages import UserMessage
from agent_cli.tooling.permissions import Consent
from agent_cli.tooling.toolset import Toolset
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
    st.tuples(st.sampled_from(["finish", "undo", "compact", "switch"]), st.integers(0, 1)),
    st.tuples(st.just("crash"), st.integers(0, 400)),
)


async def take_turn(assistant, conversation, action, moment):
    conversation.add(assistant.message("Go."))
    turn = assistant.turn(
        conversation, inbox=lambda: UserMessage("Also.") if action == "steer" else None
    )
    async with aclosing(turn.run()) as events:
        async for _ in events:
            moment -= 1
            if moment < 0 and action == "leave":
                return
            if moment == -1 and action == "cancel":
                asyncio.current_task().cancel()


def after_a_crash(journal, bytes_lost):
    journal.close()
    if not journal.id:
        return Journal(True, print)
    path = shelf.path_of(journal.id)
    path.write_bytes(path.read_bytes()[: max(path.stat().st_size - bytes_lost, 1)])
    return Journal.resume(journal.id, True, print)


async def live_through(endpoint, script):
    connector, journal = Connector(Config(), print), Journal(True, print)
    choice = Choice(overrides={"base_url": endpoint.url, "model": "m", "max_steps": 3})
    async with Assistant(
        connector, connector.prepare(choice), Toolset([work]), Consent(warn=print)
    ) as assistant:
        for action, number in script:
            if action == "undo":
                journal.conversation.add(Undo(whole_turn=bool(number)))
            elif action == "compact":
                with suppress(AgentError):
                    _ = [event async for event in compact(journal.conversation, assistant.model)]
            elif action == "switch":
                await assistant.switch(choice.changed(model=assistant.settings.model + "2"))
            elif action == "crash":
                journal = after_a_crash(journal, number)
            else:
                with suppress(asyncio.CancelledError):
                    await asyncio.create_task(
                        take_turn(assistant, journal.conversation, action, number)
                    )
        await take_turn(assistant, journal.conversation, "finish", 0)
    journal.close()
    return journal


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
    journal = asyncio.run(live_through(endpoint, script))
    assert endpoint.bodies
    assert endpoint.objections == []
    stored = shelf.read(journal.id)
    assert stored.damaged_line is None
    assert stored.conversation.context() == journal.conversation.context()
