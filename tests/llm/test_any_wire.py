"""Whatever was said on one wire can be sent on any other."""

import gc
import json
import weakref
from dataclasses import replace

from hypothesis import given, settings
from hypothesis import strategies as st

from agent_cli.config.validation import parse_settings
from agent_cli.core.conversation import Conversation, Summary, Undo
from agent_cli.llm.request import Request
from agent_cli.llm.wires import wire_for
from agent_cli.messages import Call, ImagePart, TextPart, ToolMessage, ToolSpec, UserMessage
from tests.llm import native
from tests.support.strictness import objections

CHECKS = {
    "chat": lambda body: objections(body["messages"]),
    "responses": native.responses_objections,
    "messages": native.messages_objections,
}
IMAGE = ImagePart("dot.png", "data:image/png;base64,AAAA")
TOOLS = [ToolSpec("note", "", {"type": "object", "properties": {}})]

words = st.sampled_from(["", " \n", "Hi.", "ö\ud800", "<think>Hm.</think>"])
ids = st.sampled_from(["", "call_1", "functions.note:0", "x" * 70])
parts = st.one_of(
    st.builds(native.say, words),
    st.builds(lambda said: native.say(said) | {"phase": "commentary"}, words),
    st.builds(native.think, words, st.sampled_from(["", "SEAL"])),
    st.builds(native.call, st.sampled_from(["note", "no such.tool"]), ids),
)
steps = st.fixed_dictionaries(
    {
        "route": st.tuples(st.sampled_from(list(CHECKS)), st.sampled_from("ab")),
        "parts": st.lists(parts, max_size=4),
        "images": st.sampled_from([(), (IMAGE,)]),
        "then": st.sampled_from(["result", "result", "interrupt", "cut", "undo", "compact"]),
    }
)


def open_wire(wire, model, vision=None):
    table = {"wire": wire, "model": model, "vision": vision, "stream": False}
    return wire_for(parse_settings(table, "the test").llm)


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(st.lists(steps, min_size=2, max_size=10), st.sampled_from([None, True, False]))
def test_every_request_is_one_that_a_strict_endpoint_takes(steps, vision):
    conversation, wires = Conversation(), {}
    conversation.add(UserMessage.from_text("go"))
    for step in steps:
        (name, model), seal = step["route"], "SEAL-" + "-".join(step["route"])
        wire = wires.setdefault(step["route"], open_wire(name, model, vision))
        request = Request("Be brief.", conversation.context(), TOOLS)
        sent = wire.body(request).content
        assert CHECKS[name](json.loads(sent)) == []
        assert b"SEAL" not in sent.replace(seal.encode(), b"")
        assert sent == open_wire(name, model, vision).body(request).content

        said = [part | {"seal": seal} if part.get("seal") else part for part in step["parts"]]
        reader = wire.reader()
        reader.read([json.loads(native.reply(name, *said)({}).parts[0])])
        carry_on(conversation, reader.close()[0].message, step["then"], step["images"])


def carry_on(conversation, message, then, images):
    if then == "cut":
        message = replace(message, parts=tuple(p for p in message.parts if not isinstance(p, Call)))
    conversation.add(message)
    if then == "result" and message.calls:
        for call in message.calls:
            conversation.add(ToolMessage(call.id, value="ok", images=images))
        return
    if then == "undo":
        conversation.add(Undo())
    if then == "compact":
        conversation.close_open_calls()
        conversation.add(Summary("So far.", len(conversation.messages)))
    conversation.add(UserMessage((TextPart("more"), *images)))


def test_nothing_of_a_conversation_is_kept_after_it(wire):
    wire, reader = open_wire(wire, "m"), open_wire("chat", "m").reader()
    reader.read([{"choices": [{"message": {"content": "Hi."}}]}])
    messages = [
        UserMessage.from_text("go"),
        reader.close()[0].message,
        UserMessage.from_text("more"),
    ]
    wire.body(Request("", messages))
    references = list(map(weakref.ref, messages))
    del messages
    gc.collect()
    assert [reference() for reference in references] == [None] * 3
