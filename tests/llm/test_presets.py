import re

import pytest
from pydantic import BaseModel

from agent_cli import tool
from agent_cli.config.file import Config, load
from agent_cli.config.resolve import Overrides, model_rules, resolve
from agent_cli.config.validation import parse_settings
from tests.support.replies import calls, failure, json_reply, text

PRESETS = Config().presets
A1, QWEN = "internlm/agents-a1-free", "qwen/qwen3.6-35b-a3b"


def ping() -> str:
    return "pong"


@pytest.fixture(autouse=True)
def keys(home, monkeypatch):
    for name, preset in PRESETS.items():
        if "api_key_env" in preset:
            monkeypatch.setenv(preset["api_key_env"], f"key-of-{name}")


def a_match(pattern):
    return re.sub(r"\[(.).*?\]", r"\1", pattern).replace("*", "")


@pytest.mark.parametrize("wire", ["chat", "responses", "messages"])
@pytest.mark.parametrize("name", PRESETS)
def test_every_pattern_of_every_model_rule_applies_and_is_valid(name, wire):
    preset = Config().preset(name, wire)
    for patterns, rule in [("m", {}), *preset["models"].items()]:
        parse_settings(rule, patterns)
        for model in map(a_match, patterns.split("|")):
            assert model_rules({"models": {patterns: rule}}, model) == rule
            choice = Overrides(values={"provider": name, "model": model, "wire": wire})
            llm = resolve(Config(), choice).llm
            got = vars(llm.endpoint) | vars(llm.facts) | vars(llm.quirks) | vars(llm.request)
            applied = model_rules(preset, model)
            del got["price_tiers"]  # They are parsed into objects, and tested by their cost.
            assert all(got[key] == applied[key] for key in rule.keys() & got.keys())


@pytest.mark.parametrize(
    ("config", "wire"),
    [
        ("", "responses"),
        ("temperature = 1", "responses"),
        ("extra_body = { seed = 1 }", "chat"),
        ('base_url = "https://example.com/v1"', "chat"),
        ('base_url = "https://example.com/v1"\nwire = "messages"', "messages"),
        ('[providers.openai]\nmax_tokens_field = "max_tokens"', "chat"),
        ('[providers.openai]\nbase_url = "https://example.com/v1"', "chat"),
        ('[providers.openai.models."gpt*"]\nreasoning_off = { a = 1 }', "chat"),
        ('[providers.openai]\nwire = "responses"\nextra_body = { a = 1 }', "responses"),
    ],
)
def test_a_profile_written_for_chat_stays_on_it(home, config, wire):
    profile = '[profiles.p]\nprovider = "openai"\nmodel = "gpt-5.5"\n'
    (home / "config.toml").write_text(profile + config)
    llm = resolve(load(), Overrides("p")).llm
    assert (llm.endpoint.wire, llm.quirks.reasoning_with_tools) == (wire, wire != "chat")


@pytest.mark.parametrize(
    ("model", "by_budget", "takes_temperature"),
    [
        ("claude-3-7-sonnet-latest", True, True),
        ("claude-sonnet-4-20250514", True, True),
        ("claude-haiku-4-5-20251001", True, True),
        ("claude-sonnet-4-6", False, True),
        ("claude-opus-4-8", False, False),
        ("claude-opus-5-5", False, False),
        ("claude-fable-5", False, False),
    ],
)
def test_each_claude_gets_the_quirks_of_its_generation(model, by_budget, takes_temperature):
    llm = resolve(Config(), Overrides(values={"provider": "anthropic", "model": model})).llm
    assert llm.endpoint.wire == "messages"
    assert (llm.quirks.thinking_budget, llm.quirks.takes_temperature) == (
        by_budget,
        takes_temperature,
    )


@pytest.mark.parametrize(
    ("config", "named"),
    [
        ('wire = "pigeon"', "'responses'"),
        ("extra_body = { tools = [] }", "'tools'"),
        ("extra_body = { messages = [] }", "'messages'"),
    ],
)
def test_a_setting_that_cannot_work_is_refused_by_name(agent, endpoint, config, named):
    agent.configure(config)
    outcome = agent("ask", "go")
    assert (outcome.code, named in outcome.err, endpoint.bodies) == (2, True, [])


@pytest.mark.parametrize(
    ("provider", "settings", "expected"),
    [
        ("runware", {}, {"max_completion_tokens": 32768, "max_tokens": None}),
        (
            "runware",
            {"model": "moonshotai-kimi-k2-6", "max_tokens": 10**6},
            {"max_completion_tokens": 49152},
        ),
        ("llmtr", {"max_tokens": 100}, {"max_tokens": 8192}),
        ("llmtr", {"max_tokens": 100, "max_tokens_floor": 1}, {"max_tokens": 100}),
        (
            "llmtr",
            {"model": QWEN, "reasoning": "high"},
            {"reasoning": True, "reasoning_effort": None},
        ),
        (
            "llmtr",
            {"model": "google/gemini-4-neon", "reasoning": "low"},
            {"reasoning": None, "reasoning_effort": "low"},
        ),
        ("llmtr", {"context_window": 12_000}, {"max_tokens": 6000}),
        ("gemini", {"model": "gemini-4-pro", "reasoning": "minimal"}, {"reasoning_effort": "low"}),
        ("llmtr", {"model": f"{A1}:think", "tool_choice": "required"}, {"tool_choice": None}),
        ("llmtr", {"model": A1, "tool_choice": "none"}, {"tools": None}),
        ("openai", {"model": "gpt-5.5", "reasoning": "high"}, {"reasoning_effort": "none"}),
        ("openrouter", {"reasoning": "low"}, {"reasoning": {"effort": "low"}}),
        ("gemini", {"model": "gemini-3-pro", "reasoning": "off"}, {"reasoning_effort": None}),
        ("deepseek", {"tool_choice": "required"}, {"tool_choice": None}),
        ("deepseek", {"tool_choice": "required", "reasoning": "off"}, {"tool_choice": "required"}),
        ("moonshot", {"temperature": 0.2}, {"temperature": None}),
        ("vllm", {"reasoning": "off"}, {"chat_template_kwargs": {"enable_thinking": False}}),
        ("lmstudio", {"tool_choice": "ping"}, {"tool_choice": None}),
        ("xai", {"extra_body": {"seed": 1}}, {"seed": 1}),
    ],
)
def test_each_provider_gets_its_own_fields(run, endpoint, provider, settings, expected):
    endpoint.play(text("Hi."))
    run(tools=[ping], provider=provider, **settings)
    assert {key: endpoint.bodies[0].get(key) for key in expected} == expected
    key = f"Bearer key-of-{provider}" if "api_key_env" in PRESETS[provider] else None
    assert endpoint.headers[0].get("authorization") == key


def test_a_choice_asked_for_in_words_is_announced_and_stays_in_the_prefix(run, endpoint):
    endpoint.play(calls(("ping", {})), text("Done."))
    events = run(tools=[ping], provider="llmtr", model=QWEN, tool_choice="ping")
    assert "asked in words" in events[1].message
    assert endpoint.bodies[0]["messages"][1] == endpoint.messages[1]
    assert "call the tool ping" in endpoint.messages[1]["content"]


def test_the_placeholder_parameter_never_reaches_the_tool(run, endpoint):
    endpoint.play(calls(("ping", {"unused": "x"})), text("Done."))
    run(tools=[ping], provider="runware")
    assert endpoint.tools["ping"]["parameters"]["properties"]
    assert endpoint.results == ["pong"]


def test_a_retired_model_names_its_successors(run, endpoint):
    endpoint.play(failure(410, "Gone."))
    assert QWEN in run(provider="llmtr", model=A1)[-1].error["message"]


def test_each_run_warns_once_of_a_free_model_that_may_log(run, endpoint):
    for _ in range(2):
        endpoint.play(calls(("ping", {})), text("Hi."))
        events = run(tools=[ping], provider="llmtr", model=A1)
        notices = [each for each in events if each.type == "notice"]
        assert [each.warning for each in notices if "may log" in each.message] == [True]


def test_what_llmtr_lists_holds_for_an_id_with_a_level(agent, endpoint):
    row = {"id": "lab/small", "context_length": 9000, "pricing": {"prompt": "0", "completion": "0"}}
    endpoint.models = {"data": [row | {"reasoning": {"supported_efforts": ["low", "high"]}}]}
    agent.configure('provider = "llmtr"')
    agent.env["LLMTR_API_KEY"] = "key"
    agent("models")
    endpoint.play(text("Hi."))
    outcome = agent("ask", "-q", "--model", "lab/small:high", "--reasoning", "max", "go")
    assert {"reasoning_effort": "high", "max_tokens": 4500}.items() <= endpoint.bodies[0].items()
    assert "may log" in outcome.err


def test_runware_gives_an_id_the_facts_of_its_listed_slug(agent, endpoint):
    endpoint.models = {"data": [{"id": "lab-big-2-5", "max_output_tokens": 1234}]}
    agent.configure('provider = "runware"')
    agent.env["RUNWARE_API_KEY"] = "key"
    agent("models")
    endpoint.play(text("Hi."))
    agent("ask", "--model", "lab:big@2.5", "go")
    assert endpoint.bodies[0]["max_completion_tokens"] == 1234


@pytest.mark.parametrize(
    ("status", "details", "advice"),
    [
        (410, {"replacement_model": "lab/next", "retirement_date": "2026-11-01"}, "lab/next"),
        (400, {"suggested_endpoint": "/v1/responses"}, 'wire="responses"'),
    ],
)
def test_an_errors_details_name_the_next_step(run, endpoint, status, details, advice):
    endpoint.play(json_reply({"error": {"message": "No.", "details": details}}, status))
    assert advice in run(provider="llmtr")[-1].error["message"]


def test_a_thinking_level_that_gemini_refuses_gives_way_to_the_nearest(run, endpoint):
    refusal = failure(400, "Thinking level MINIMAL is not supported for this model.")
    endpoint.play(refusal, text("Hi."))
    assert run(provider="gemini", model="gemini-next", reasoning="minimal")[-1].answer == "Hi."
    assert [body["reasoning_effort"] for body in endpoint.bodies] == ["minimal", "low"]


@pytest.mark.parametrize(("counted", "status"), [(2048, "error"), (6100, "done")])
@pytest.mark.parametrize("words", ["all is well ", "всё идёт так ", "一切都很好，没事"])
def test_an_answer_to_a_prompt_that_ollama_cut_is_not_used(run, endpoint, counted, status, words):
    endpoint.play(text("Fine.", usage={"prompt_tokens": counted, "completion_tokens": 1}))
    result = run(words * 2000, provider="ollama")[-1]
    assert (result.status, bool(result.answer)) == (status, status == "done")


def test_a_key_is_masked_wherever_it_stands_in_a_request(run, endpoint, monkeypatch):
    monkeypatch.setenv("GROQ_API_KEY", key := "a-key-of-another-provider")
    endpoint.play(text("Hi."))
    run(f"Is {key} valid?", tools=[tool(description=key)(ping)], system=f"Use {key}.")
    assert key not in str(endpoint.bodies)


def test_a_new_provider_needs_only_config(run, endpoint, home):
    (home / "config.toml").write_text(
        "[providers.acme]\nreasoning_on = { ponder = 1 }\n"
        '[providers.acme.models."m*"]\nmax_tokens = 7'
    )
    endpoint.play(text("Hi."))
    run(provider="acme", reasoning="on")
    assert {"ponder": 1, "max_tokens": 7}.items() <= endpoint.bodies[0].items()


@pytest.mark.parametrize("name", ["look.up weather", "天気", "9" + "x" * 80])
def test_any_tool_name_works(run, endpoint, name):
    def call_the_first(body):
        return calls((body["tool_choice"]["function"]["name"], {}))

    endpoint.play(call_the_first, text("Done."))
    run(tools=[tool(name=name)(ping), tool(name=name + "!")(lambda: "other")], tool_choice=name)
    assert (endpoint.results, len(endpoint.tools)) == (["pong"], 2)


class Point(BaseModel):
    title: str


class Tree(BaseModel):
    children: list["Tree"] = []


def test_references_are_inlined_and_recursion_is_explained(run, endpoint):
    def line(start: Point, end: Point) -> str:
        return start.title + end.title

    def prune(tree: Tree):
        pass

    script = [calls(("line", {"start": {"title": "a"}, "end": {"title": "b"}})), text("Done.")]
    refusal = failure(400, 'Unknown name "$ref" in parameters.')
    endpoint.play(lambda body: refusal if "$" in str(body["tools"]) else script.pop(0))
    events = run(tools=[line, prune])
    assert "prune is left out: its schema is recursive" in events[1].message
    assert endpoint.results == ["ab"]


def test_headers_with_the_key(run, endpoint):
    endpoint.play(text("Hi."))
    run(provider="anthropic")
    assert endpoint.headers[0]["x-api-key"] == "key-of-anthropic"


@pytest.mark.parametrize(
    ("provider", "stand_in"), [("deepseek", "'reasoning_content': ' '"), ("gemini", "skip_thought")]
)
def test_another_models_calls_get_the_required_placeholder_fields(
    run, endpoint, provider, stand_in
):
    endpoint.play(
        calls(("ping", {}), reasoning_content="Mine."), failure(410, "Gone."), text("Hi.")
    )
    run(tools=[ping], provider=provider, fallback="other")
    assert stand_in in str(endpoint.messages)
    assert "Mine." not in str(endpoint.messages)
