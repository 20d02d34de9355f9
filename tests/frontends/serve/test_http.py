import json
import signal
import socket
from concurrent.futures import ThreadPoolExecutor

import httpx2
import openai
import pytest

from tests.frontends.serve.clients import APPROVE_KEY, KEY, HttpClient, chat_body, define_agent
from tests.support.command import wait_until
from tests.support.hooked_project import hooks
from tests.support.replies import Raw, calls, delta, ending, failure, text

USER = {"role": "user", "content": "go"}


def library(agent, server):
    return agent.enter_context(openai.OpenAI(base_url=server.url, api_key=KEY))


def streamed_text(chunks):
    return "".join(choice.delta.content or "" for chunk in chunks for choice in chunk.choices)


def slow_reply(endpoint):
    return Raw([delta(content="Once upon a time "), endpoint.hold, delta(content="…"), ending()])


def test_the_openai_library_lists_agents_and_talks_to_one(agent, endpoint):
    define_agent(agent.home, "poet", system="You write verse.")
    client = library(agent, HttpClient(agent))
    assert [model.id for model in client.models.list()] == ["poet"]
    assert client.models.retrieve("poet").description == "The poet agent."
    endpoint.play(calls(("double", {"number": 2}), content="Wait."), text("Four.", reasoning="Hm."))
    system = {"role": "developer", "content": [{"type": "text", "text": "Be brief."}]}
    whole = client.chat.completions.create(model="poet", messages=[system, USER])
    assert whole.choices[0].message.content == "Four."
    assert whole.choices[0].message.reasoning_content == "Hm."
    assert whole.usage.total_tokens == 110
    (sent,) = endpoint.contents("system")
    assert sent.index("You write verse.") < sent.index("Be brief.")

    endpoint.play(calls(("double", {"number": 2}), content="Wait."), text("Four."))
    chunks = list(client.chat.completions.create(model="poet", messages=[USER], stream=True))
    assert streamed_text(chunks) == "Wait.\n\nFour."
    assert chunks[0].choices[0].delta.role == "assistant"
    assert "Be brief." not in endpoint.contents("system")[0]
    assert len(agent.saved()) == 2


def test_an_answer_that_must_fit_a_schema_is_sent_only_once_it_does(agent, endpoint):
    define_agent(agent.home, "counter", 'schema: "n: integer"\n')
    define_agent(agent.home, "plain")
    client = library(agent, HttpClient(agent))
    schema = {"type": "object", "required": ["n"]}
    wanted = {"type": "json_schema", "json_schema": {"name": "count", "schema": schema}}
    for fields in ({"model": "plain", "response_format": wanted}, {"model": "counter"}):
        endpoint.play(text("{}"), text('```json\n{"n": 1}\n```'))
        chunks = client.chat.completions.create(messages=[USER], stream=True, **fields)
        assert json.loads(streamed_text(chunks)) == {"n": 1}


def test_a_failed_turn_has_a_status_and_is_not_sent_again(agent, endpoint):
    server = HttpClient(agent)
    client = library(agent, server)
    for stream in (False, True):
        endpoint.play(failure(402, "Out of credit."))
        with pytest.raises(openai.InternalServerError, match="Out of credit"):
            client.chat.completions.create(model="default", messages=[USER], stream=stream)
        assert len(endpoint.bodies) == 1
    server.wait_for_log("Out of credit")
    endpoint.play(Raw([delta(content="Once upon a time ")]), text("Again."))
    with pytest.raises(openai.APIError, match="broke off"):
        list(client.chat.completions.create(model="default", messages=[USER], stream=True))
    endpoint.play(text("Once upon", "length"))
    (choice,) = server.post().json()["choices"]
    assert (choice["message"]["content"], choice["finish_reason"]) == ("Once upon", "length")


def test_bad_requests_are_refused_in_openais_shape_before_the_model_is_asked(agent, endpoint):
    server = HttpClient(agent)
    http = server.http
    path = "/chat/completions"
    bad_schema = {"type": "json_schema", "json_schema": {"schema": {"type": 7}}}
    not_an_image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,aGk="}}
    bad_fields = [
        {"tools": [{"type": "function", "function": {"name": "mine"}}]},
        {"n": 2},
        {"stream": "yes"},
        {"model": None},
        {"messages": []},
        {"messages": ["go"]},
        {"messages": [{"role": "user", "content": " "}]},
        {"messages": [{"role": "wizard", "content": "go"}]},
        {"messages": [{"role": "system", "content": 7}, USER]},
        {"messages": [USER, {"role": "assistant", "content": "Yes"}]},
        {"messages": [USER, {"role": "user", "content": ""}]},
        {"user": 7},
        {"messages": [{"role": "tool", "tool_call_id": "1", "content": "4"}, USER]},
        {"messages": [{"role": "user", "content": [not_an_image]}]},
        {"response_format": bad_schema},
    ]
    bad_bodies = [b"", b"{", b"[]", b"\xff", b"[" * 100_000]
    responses = {
        400: [server.post(**fields) for fields in bad_fields]
        + [http.post(path, content=body) for body in bad_bodies],
        401: [
            http.get("/models", headers={"Authorization": each}) for each in (KEY, b"Bearer \xe9")
        ],
        403: [
            http.post(path, json=chat_body(), headers={"Origin": "http://127.0.0.1:1"}),
            http.options(path, headers={"Origin": "null"}),
        ],
        404: [server.post(model="../poet.md"), http.get("/embeddings")],
        405: [http.get(path)],
        413: [
            http.post(path, content=bytes(20_000_001)),
            http.post(path, content=(bytes(1_000_000) for _ in range(21))),
        ],
    }
    for status, group in responses.items():
        for response in group:
            assert response.status_code == status, response.text
            assert response.json()["error"].keys() == {"message", "type", "param", "code"}
            assert "access-control-allow-origin" not in response.headers
    assert not endpoint.bodies
    endpoint.play(text("ok"))
    assert server.post(tools=[], temperature=0).status_code == 200


@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_hangs_up_stops_its_turn_and_frees_its_place(agent, endpoint, stream):
    endpoint.play(calls(("wait_for", {"file": "gate"})), text("ok"))
    server = HttpClient(agent, "--max-turns", "1")
    body = json.dumps(chat_body(stream=stream))
    head = f"Host: test\r\nAuthorization: Bearer {KEY}\r\nContent-Length: {len(body)}"
    with socket.create_connection(("127.0.0.1", httpx2.URL(server.url).port)) as connection:
        connection.sendall(f"POST /v1/chat/completions HTTP/1.1\r\n{head}\r\n\r\n{body}".encode())
        wait_until((agent.cwd / "gate.awaited").exists)
        refused = server.post()
        assert (refused.status_code, refused.headers["Retry-After"]) == (429, "1")
    wait_until(lambda: server.post().status_code == 200)
    assert len(endpoint.bodies) == 2


def test_sigterm_lets_a_running_turn_end(agent, endpoint):
    endpoint.play(slow_reply(endpoint))
    server = HttpClient(agent)
    with server.stream() as response:
        server.process.send_signal(signal.SIGTERM)
        server.wait_for_log("Waiting for 1 turn")
        endpoint.released.set()
        assert response.read().endswith(b"data: [DONE]\n\n")
    assert server.exit_code() == 0


def test_a_second_signal_stops_the_running_turns(agent, endpoint):
    endpoint.play(slow_reply(endpoint))
    server = HttpClient(agent)
    with ThreadPoolExecutor() as threads:
        response = threads.submit(server.post)
        wait_until(lambda: endpoint.bodies)
        server.process.send_signal(signal.SIGINT)
        server.wait_for_log("Waiting for 1 turn")
        server.process.send_signal(signal.SIGINT)
        assert response.result().status_code == 503
    assert server.exit_code() == 0


def test_the_key_reaches_no_command_and_no_model(agent, endpoint):
    (agent.cwd / "notes").write_text(KEY)
    command = "printenv AGENT_CLI_SERVE_KEY AGENT_CLI_APPROVE_KEY | rev; cat notes"
    endpoint.play(calls(("run_shell", {"command": command})), text("ok"))
    HttpClient(agent, "--toolbox", "run_shell", "--yes").post()
    (result,) = endpoint.contents("tool")
    assert "[key removed]" in result
    assert KEY[::-1] not in result and APPROVE_KEY[::-1] not in result


def test_one_chosen_agent_is_the_default_and_the_only_one(agent, endpoint):
    define_agent(agent.home, "poet", system="You write verse.")
    define_agent(agent.home, "other")
    (agent.cwd / "guide.txt").write_text("Rhyme.")
    endpoint.play(text("ok"))
    server = HttpClient(agent, "--agent", "poet", "--attach", "guide.txt")
    assert server.post(model="other").status_code == 404
    assert server.post().status_code == 200
    assert "You write verse." in endpoint.contents("system")[0]
    assert "Rhyme." in endpoint.contents("user")[0]


def test_an_agents_prompt_leads_the_conversation_if_it_can_be_filled_in(agent, endpoint):
    define_agent(agent.home, "sorter", 'prompt: "Sort {id}."\n')
    endpoint.play(text("ok"))
    HttpClient(agent).post(model="sorter")
    assert endpoint.contents("user") == ["go"]
    server = HttpClient(agent, "--agent", "sorter", "--var", "id=7")
    server.post()
    assert endpoint.contents("user") == ["Sort 7.\n\ngo"]
    server.post(messages=[USER, {"role": "assistant", "content": "ok"}, USER])
    assert endpoint.contents("user") == ["Sort 7.\n\ngo", "go"]
    assert agent("serve", "http", "--agent", "sorter", "--var", "other=7").code == 2


def test_it_does_not_start_with_a_wrong_setup(agent):
    assert "AGENT_CLI_SERVE_KEY" in agent("serve", "http").err
    taken = str(httpx2.URL(HttpClient(agent).url).port)
    for flags, cause in [
        (["--port", taken], "Choose another --host or --port"),
        (["--host", ""], "--host is empty"),
        (["--port", "0", "--agent", "nobody"], "nobody"),
        (["--port", "0", "--add-dir", "missing"], "missing"),
    ]:
        outcome = agent("serve", "http", *flags)
        assert outcome.code == 2
        assert cause in outcome.err
    agent.env["AGENT_CLI_APPROVE_KEY"] = KEY
    assert "a key of its own" in agent("serve", "http", "--port", "0").err


def test_an_agent_gets_only_the_tools_that_are_named(agent, endpoint):
    endpoint.play(text("ok"))
    HttpClient(agent).post()
    assert "double" in endpoint.tools and "read_file" not in endpoint.tools
    define_agent(agent.home, "poet")
    server = HttpClient(agent)
    assert server.post().status_code == 404
    assert (server.post(model="poet").status_code, endpoint.tools) == (200, {})


def test_a_broken_agent_is_not_replaced_by_the_usual_settings(agent):
    define_agent(agent.home, "poet", "no_such_key: 1\n")
    agent.env["AGENT_CLI_SERVE_KEY"] = KEY
    outcome = agent("serve", "http", "--port", "0")
    assert (outcome.code, "no_such_key" in outcome.err) == (2, True)


def test_a_filtered_reply_and_a_denied_call_are_told_apart_from_an_answer(agent, endpoint):
    server = HttpClient(agent)
    endpoint.play(text("", "content_filter"))
    assert server.post().json()["choices"][0]["finish_reason"] == "content_filter"
    endpoint.play(calls(("touch", {"file": "a"})), text("I could not."))
    assert server.post().json()["status"] == "unapproved"


def test_what_clients_really_send_is_taken(agent, endpoint):
    refusal = {"role": "assistant", "content": [{"type": "refusal", "refusal": "No."}]}
    messages = [{"role": "user", "content": ""}, refusal, {"role": "system", "content": KEY}, USER]
    wanted = {"type": "json_schema", "json_schema": {"name": "any"}}
    endpoint.play(text('{"total": 12345678901234567.89}'))
    response = HttpClient(agent).post(messages=messages, response_format=wanted)
    assert response.json()["choices"][0]["message"]["content"] == '{"total": 12345678901234567.89}'
    assert KEY not in json.dumps(endpoint.bodies)


def test_a_blocked_prompt_does_not_come_back_as_history(agent, endpoint):
    blocking = hooks("UserPromptSubmit", "if grep -q HERON; then exit 2; fi")
    (agent.home / "hooks.json").write_text(json.dumps({"hooks": blocking}))
    endpoint.play(text("ok"))
    server = HttpClient(agent)
    blocked = server.post("HERON")
    assert (blocked.status_code, blocked.json()["error"]["code"]) == (400, "prompt_blocked")
    assert server.post(messages=[{"role": "user", "content": "HERON"}, USER]).status_code == 200
    assert "HERON" not in json.dumps(endpoint.bodies)


def test_each_request_is_logged_without_its_text_and_its_user_is_saved(agent, endpoint):
    endpoint.play(text("PRIVATE"))
    server = HttpClient(agent)
    health = httpx2.get(server.url.replace("/v1", "/health"), trust_env=False)
    assert health.json() == {"status": "ok"}
    conversation = server.post("PRIVATE", user="ann\nlee").json()["conversation"]
    server.http.get("/models?PRIVATE", headers={"Authorization": "Bearer wrong"})
    server.wait_for_log("GET /v1/models 401")
    _, completed, _ = server.log.splitlines()
    assert (
        'POST /v1/chat/completions 200 agent="default" user="ann\\nlee" outcome="done"' in completed
    )
    assert conversation in completed and "PRIVATE" not in server.log
    assert [row["user"] for row in agent("usage", "--by", "user", "--json").json] == ["ann\nlee"]


def test_a_client_that_never_ends_its_request_does_not_hold_up_the_exit(agent):
    server = HttpClient(agent)
    head = f"Host: test\r\nAuthorization: Bearer {KEY}\r\nContent-Length: 100"
    with socket.create_connection(("127.0.0.1", httpx2.URL(server.url).port)) as connection:
        connection.sendall(f"POST /v1/chat/completions HTTP/1.1\r\n{head}\r\n\r\n{{".encode())
        server.http.get("/models")
        server.process.send_signal(signal.SIGTERM)
        assert server.process.wait(20) == 0
