"""A rejected part of a request ends neither the turn nor the conversation."""

import asyncio
import json
from contextlib import aclosing, closing

import pytest

from agent_cli.assistant.connector import Connector
from agent_cli.config.file import Config
from agent_cli.config.resolve import Overrides
from agent_cli.errors import AgentError, ContextOverflowError
from agent_cli.llm.request import Request
from agent_cli.messages import AssistantMessage, Call, ImagePart, ToolMessage, ToolSpec, UserMessage
from agent_cli.system.environment import Environment
from tests.llm.native import reply, say
from tests.support.replies import failure, json_reply, text

GO = UserMessage.from_text("go")


@pytest.fixture
def ask(endpoint):
    """Sends each request through one client, and returns what the user was told."""

    async def send(requests, settings):
        async def keep(event):
            told.append(getattr(event, "message", ""))

        told, choice = [], Overrides(values={"base_url": endpoint.url, "model": "m"} | settings)
        with closing(Connector(Config(), Environment.of_process(), print)) as connector:
            async with aclosing(connector.client(connector.prepare(choice))) as client:
                for request in requests:
                    await client.reply(request, keep)
        return " ".join(told)

    return lambda *requests, **settings: asyncio.run(send(requests, settings))


@pytest.mark.parametrize(
    ("complaint", "is_overflow"),
    [
        ("Input length 5210 exceeds the maximum allowed input length of 4096 tokens.", True),
        ("Range of input length should be [1, 4096]", True),
        ("prompt is too long: 210000 tokens > 200000 maximum", True),
        ("This model's maximum prompt length is 4096 but the request has 9000 tokens.", True),
        ("Your request exceeded model token limit: 4096", True),
        ("Invalid 'messages[1].content': string too long. Expected at most 1048576.", True),
        ("`inputs` tokens + `max_new_tokens` must be <= 4096.", True),
        ("Too many tokens in the request.", True),
        ("The conversation does not fit.", True),
        ("The prompt is too long (request_id: 7).", True),
        ("Your input has 5210 tokens, and the limit is 4096.", True),
        ("The messages, tools and schema exceed 4096 tokens.", True),
        ("max_tokens must be at least 1, got -904.", True),
        ("输入长度超过上限", True),
        ("`max_tokens` must be less than 8192, which is less than the `context_window`", False),
        ("The request has too many images.", False),
        ("Monthly token limit exceeded.", False),
        ("The input exceeds the token budget, which is a separate limit.", True),
        ("The request exceeds your budget.", False),
        (
            "max_tokens is too large: 9000. This model supports at most 4096 completion tokens.",
            False,
        ),
        ("max_tokens: Input should be less than or equal to 8192", False),
        ("Invalid 'tools': array too long.", False),
        ("Invalid 'messages[2].tool_calls[0].id': string too long.", False),
        ("The prompt was flagged.", False),
        ("The request failed: max retries exceeded.", False),
    ],
)
def test_an_overflow_is_known_by_what_it_says(ask, endpoint, complaint, is_overflow):
    endpoint.play(failure(400, complaint, "invalid_request_error"))
    with pytest.raises(AgentError) as raised:
        ask(Request("", [GO]))
    assert isinstance(raised.value, ContextOverflowError) == is_overflow


@pytest.mark.parametrize(
    ("complaint", "is_overflow"),
    [
        ("This model's maximum context length is 4096 tokens.", True),
        ("Too many tokens in the request.", False),
        ("Rate limit reached. Try a shorter context length.", False),
    ],
)
def test_a_429_is_an_overflow_only_if_it_plainly_says_so(ask, endpoint, complaint, is_overflow):
    endpoint.play(failure(429, complaint, Retry_After="0"))
    with pytest.raises(AgentError) as raised:
        ask(Request("", [GO]))
    assert isinstance(raised.value, ContextOverflowError) == is_overflow


@pytest.mark.parametrize(
    "fields",
    [
        {"message": "Exhausted.", "details": [{"retryDelay": "180s"}]},
        {"message": "Please try again in 2m59.5s."},
        {"message": "Please retry after 3 minutes."},
        {"message": "Try again in 180000ms."},
        {"message": "Slow down.", "retry_after": 180},
        {"message": "Slow down.", "retry_after_ms": 180_000},
        {"message": "Exhausted.", "details": [{"retryDelay": {"seconds": 180}}]},
        {"message": "Throttled. Expected available in 180 seconds."},
        {"message": "Please wait: 9 messages are queued. Retry in 2 minutes and 55 seconds."},
    ],
)
def test_a_wait_in_the_body_of_a_429_counts(ask, endpoint, fields):
    endpoint.play(json_reply({"error": fields}, 429))
    with pytest.raises(AgentError, match="try in 3 min"):
        ask(Request("", [GO]))


def tool(name, **schema):
    return ToolSpec(name, "", {"type": "object", "properties": {}} | schema)


def test_refused_schemas_are_simplified_and_keep_their_rules(ask, endpoint):
    odd = tool(
        "odd",
        anyOf=[{"properties": {"isbn": {"type": ["string", "null"], "pattern": "^97"}}}],
        properties={"labels": {"type": "array"}, "title": {"const": 4}, "free": True},
        required=["labels", "absent"],
    )
    endpoint.play(failure(400, "Invalid schema for function 'odd'."), text("Hi."))
    ask(Request("", [GO], [odd]))
    sent = endpoint.tools["odd"]["parameters"]
    assert (sent.keys() & {"anyOf"}, sent["required"]) == (set(), ["labels"])
    assert sent["properties"].keys() == {"isbn", "labels", "title", "free"}
    assert sent["properties"]["labels"]["items"]
    assert all(each.keys() & {"type", "anyOf"} for each in sent["properties"].values())
    assert "^97" in sent["properties"]["isbn"]["description"]


@pytest.mark.parametrize(
    "complaint",
    [
        "Invalid schema for function 'odd'.",
        "tools.1.custom.input_schema: JSON schema is invalid.",
        "Unknown name at 'tools[0].function_declarations[1].parameters'.",
        "Unable to submit because `odd` functionDeclaration `parameters.f` has no type field.",
        "Invalid 'tools[1].function.description': string too long.",
    ],
)
def test_a_tool_that_is_still_refused_is_left_out_by_name(ask, endpoint, complaint):
    endpoint.play(lambda body: failure(400, complaint) if "odd" in str(body) else text("Hi."))
    told = ask(*[Request("", [GO], [tool("sound"), tool("odd"), tool("last")])] * 2)
    assert (list(endpoint.tools), len(endpoint.bodies)) == (["sound", "last"], 4)
    assert told.count("odd is left out") == 1


@pytest.mark.parametrize("settings", [{}, {"max_tools": 128}])
def test_tools_beyond_the_limit_are_named_and_the_chosen_one_stays(ask, endpoint, settings):
    complaint = "Invalid 'tools': array too long. Expected an array with maximum length 128."
    endpoint.play(lambda body: failure(400, complaint) if body["tools"][128:] else text("Hi."))
    told = ask(Request("", [GO], [tool(f"t{n}") for n in range(130)], "t129"), **settings)
    assert (len(endpoint.tools), "t129" in endpoint.tools) == (128, True)
    assert "left out: t127, t128." in told


IMAGE = ImagePart("dot.png", "data:image/png;base64,PIXELS")
LOOKED = [
    GO,
    AssistantMessage((Call("1", "look", "{}"),)),
    ToolMessage("1", value={}, images=(IMAGE,)),
]


@pytest.mark.parametrize("vision", [True, None, False])
def test_a_tools_image_reaches_a_model_that_can_see_it(ask, endpoint, wire, vision):
    endpoint.play(reply(wire, say("Hi.")))
    told = ask(Request("", LOOKED), wire=wire, vision=vision)
    assert ("`vision`" in told) == (vision is False)
    sent, shown = json.dumps(endpoint.bodies), vision is not False
    assert ("PIXELS" in sent, "dot.png" in sent) == (shown, not shown)


@pytest.mark.parametrize(
    "refusal",
    [
        failure(400, "unknown variant `image_url`, expected `text`"),
        failure(404, "No endpoints found that support image input"),
        failure(500, "image input is not supported"),
        failure(400, "messages.2: image exceeds 5 MB maximum"),
        failure(400, "Bad request."),
    ],
)
def test_an_earlier_image_that_is_refused_is_named_from_then_on(ask, endpoint, wire, refusal):
    endpoint.play(lambda body: refusal if "PIXELS" in str(body) else reply(wire, say("Hi."))(body))
    assert "earlier images" in ask(*[Request("", LOOKED)] * 2, wire=wire, vision=True)
    assert ["dot.png" in str(body) for body in endpoint.bodies] == [False, True, True]


def test_a_models_name_is_not_read_as_an_image_error(ask, endpoint):
    endpoint.play(failure(503, "big-vision is busy.", Retry_After="0"), text("Hi."))
    ask(Request("", LOOKED), model="big-vision", vision=True)
    assert "PIXELS" in str(endpoint.messages)


def test_an_image_that_was_just_sent_fails_only_its_own_turn(agent, endpoint):
    (agent.cwd / "dot.png").write_bytes(b"\x89PNG\r\n\x1a\n" + bytes(40))
    refusal = failure(400, "This model has no vision.")
    endpoint.play(lambda body: refusal if "image_url" in str(body) else text("Hi."))
    first = agent("ask", "--attach", "dot.png", "What is this?")
    assert (first.code, "image was refused" in first.err) == (1, True)
    second = agent("ask", "--continue", "Never mind.")
    assert (second.out, "earlier images" in second.err) == ("Hi.\n", True)
