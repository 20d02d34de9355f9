import asyncio
import json
import subprocess
from collections.abc import Iterator

import pytest

from agent_cli.errors import AgentError, UsageError
from agent_cli.files.images import Image
from agent_cli.sources.mcp import open_source
from agent_cli.system.environment import Environment
from agent_cli.tooling.context import CallContext, calling
from tests.sources.mcp.helpers import HERE, entry, opened, published, results, run, within

EVERYTHING = "node/node_modules/.bin/mcp-server-everything"


@pytest.fixture
def over_http() -> Iterator[tuple[str, subprocess.Popen[str]]]:
    command = ["node", "-r", str(HERE / "on_loopback.cjs"), published(EVERYTHING), "streamableHttp"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout
            port = next(line.split()[1] for line in server.stdout if line.startswith("port "))
            yield f"http://127.0.0.1:{port}/mcp", server
        finally:
            server.kill()


def test_time_server() -> None:
    noon = {"source_timezone": "UTC", "time": "12:00", "target_timezone": "Asia/Tokyo"}
    converted, refused, invalid = results(
        published("python/bin/mcp-server-time"),
        ("convert_time", noon),
        ("get_current_time", {"timezone": "Moon/Base"}),
        ("get_current_time", {}),
    )
    assert "T21:00:00" in converted["target"]["datetime"]
    assert "Moon/Base" in refused["error"]
    assert invalid["error"].startswith("Invalid arguments")


def test_everything_server_over_stdio() -> None:
    total, weather, links = results(
        {"command": published(EVERYTHING)},
        ("get-sum", {"a": 2, "b": 40}),
        ("get-structured-content", {"location": "Chicago"}),
        ("get-resource-links", {"count": 1}),
    )
    assert "42" in total
    assert "temperature" in weather
    assert "uri" in links[1]


def everything(work):
    return within({"command": published(EVERYTHING)}, work)


def user(*lines):
    """Types these lines, and then only Enter. Keeps the questions."""
    answers = iter(lines)

    async def ask(question):
        ask.questions.append(question)
        return next(answers, "")

    ask.questions = []
    return ask


def test_instructions_images_and_hints():
    async def work(source):
        tools = {tool.name: tool for tool in source.tools}
        assert "Everything" in source.instructions
        assert 0 < len(source.summary) <= 200
        assert (tools["echo"].mutates, tools["toggle-simulated-logging"].mutates) == (False, True)
        return await tools["get-tiny-image"]()

    assert [type(part) for part in everything(work)] == [str, Image, str]


def test_resources():
    async def work(source):
        found = await run(source.tools, "demo_list_resources", {})
        uris = [found["resources"][0]["uri"], "demo://nothing"]
        uris += [t["uri_template"].format(resourceId=1) for t in found["resource_templates"]]
        return [await run(source.tools, "demo_read_resource", {"uri": uri}) for uri in uris]

    document, missing, text, blob = everything(work)
    assert document["text"].startswith("#")
    assert "not found" in missing["error"]
    assert text["text"].startswith("Resource 1")
    assert blob["text"].startswith("Resource 1")


def test_prompts_from_a_cached_list():
    async def work(source):
        prompts = {prompt.name: prompt for prompt in source.prompts}
        weather = prompts["args-prompt"]
        assert weather.usage == "CITY [STATE]"
        assert "New York, New York?" in await weather.fill('"New York" New York')
        assert "O'Fallon, IL?" in await weather.fill("state=IL O'Fallon")
        assert "Resource 2" in await prompts["resource-prompt"].fill("Text 2")
        for prompt, typed, message in [
            (weather, "", "CITY is missing"),
            (weather, '"New York', "not closed"),
            (prompts["simple-prompt"], "more", "too many"),
        ]:
            with pytest.raises(UsageError, match=message):
                await prompt.fill(typed)
        with pytest.raises(AgentError, match=r"mcp\.demo failed with"):
            await prompts["resource-prompt"].fill("Smoke 2")

    opened({"command": published(EVERYTHING)})
    everything(work)


def test_a_form():
    ask = user(
        *["y", "", "Ada", "no", "", "", "", "", "700", "7", "", "joey", "piano, Bass"],
        *["Wonder Woman", "Trout", "Dogs", "y"],
    )
    result = everything(lambda s: run(s.tools, "trigger-elicitation-request", {}, ask_user=ask))
    assert json.loads(result[-1].partition(":")[2])["content"] == {
        "name": "Ada",
        "check": False,
        "firstLine": "It was a dark and stormy night.",
        "integer": 7,
        "number": 3.14,
        "untitledSingleSelectEnum": "Joey",
        "untitledMultipleSelectEnum": ["Piano", "Bass"],
        "titledSingleSelectEnum": "hero-3",
        "titledMultipleSelectEnum": ["fish-3"],
        "legacyTitledEnum": "pet-2",
    }
    assert ask.questions[0].startswith("mcp.demo asks: Please provide")
    assert "maximum of 100" in ask.questions[9]


def test_a_form_that_is_not_sent():
    async def work(source):
        return [
            (await run(source.tools, "trigger-elicitation-request", {}, ask_user=ask))[0]
            for ask in (None, user("n"), user("y", "Ada"), user("y"))
        ]

    assert [said.split()[2] for said in everything(work)] == [*["declined"] * 3, "cancelled"]


def test_a_question_ends_with_its_call():
    async def work(source):
        asked, withdrawn = asyncio.Event(), asyncio.Event()

        async def never(question):
            asked.set()
            try:
                await asyncio.Future()
            finally:
                withdrawn.set()

        form = run(source.tools, "trigger-elicitation-request", {}, ask_user=never)
        call = asyncio.create_task(form)
        await asyncio.wait_for(asked.wait(), 30)
        call.cancel()
        await asyncio.wait([call])
        await asyncio.wait_for(withdrawn.wait(), 30)
        return await run(source.tools, "echo", {"message": "on"})

    assert everything(work) == "Echo: on"


@pytest.mark.parametrize(("error_path", "refused"), [(False, "declined"), (True, "first visit")])
def test_a_page_to_visit(error_path, refused):
    ask = user("y", "y")

    async def work(source):
        async def visit(url, ask_user):
            arguments = {"url": url, "errorPath": error_path}
            return await run(source.tools, "trigger-url-elicitation", arguments, ask_user=ask_user)

        assert refused in str(await visit("http://127.0.0.1/alone", None))
        assert "completed" in (await visit("http://127.0.0.1/pay", ask))[0]

    everything(work)
    assert "\nhttp://127.0.0.1/pay\n" in ask.questions[-1]


def test_progress():
    async def work(source):
        context = CallContext(environment=Environment.of_process(), show_output=shown.append)
        [slow] = [tool for tool in source.tools if tool.name == "trigger-long-running-operation"]
        with calling(context):
            await slow(duration=0.3, steps=3)

    shown = []
    everything(work)
    assert shown[:2] == ["1/3\n", "2/3\n"]


def test_everything_server_over_http_until_it_dies(
    over_http: tuple[str, subprocess.Popen[str]],
) -> None:
    url, server = over_http

    async def session() -> None:
        async with open_source(entry(url)) as source:
            tools = source.tools
            assert await run(tools, "echo", {"message": "hi"}) == "Echo: hi"
            server.kill()
            server.wait()
            failure = await run(tools, "echo", {"message": "hi"})
            assert "mcp.demo cannot be reached" in failure["error"]

    asyncio.run(session())
