"""Search by meaning, with an endpoint whose vectors know three topics."""

import asyncio
import json
import threading

import pytest

from agent_cli import Agent
from tests.support.endpoint import FakeEndpoint
from tests.support.replies import calls, failure, json_reply, text

TOPICS = [("bicycle", "velocipede"), ("ferry", "boat"), ("leave", "vacation")]
FLAGS = ("--docs", "notes", "--embedding-model", "e")


class Vectors:
    """Serves /embeddings at a fake endpoint, whose script then plays only the chat."""

    def __init__(self, endpoint):
        self.texts, self.keys = [], set()
        self.refuse = lambda texts: None
        self.size = 4
        reply_to = endpoint.reply_to

        def route(path, data, headers):
            if not path.endswith("/embeddings"):
                return reply_to(path, data, headers)
            self.keys.add(headers.get("Authorization"))
            return self._reply(json.loads(data)["input"])

        endpoint.reply_to = route

    def _reply(self, texts):
        if refusal := self.refuse(texts):
            return refusal
        self.texts += texts
        rows = []
        for index, each in enumerate(texts):
            vector = [float(any(word in each for word in topic)) for topic in TOPICS]
            rows.append({"index": index, "embedding": vector + [0.1] * (self.size - 3)})
        return json_reply({"data": rows[::-1], "usage": {"prompt_tokens": 1000}})

    def count(self, word):
        return sum(word in each for each in self.texts)


@pytest.fixture
def vectors(endpoint, tmp_path):
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes/yard.md").write_text("A bicycle goes behind the shed.")
    (tmp_path / "notes/travel.md").write_text("The ferry is refunded.")
    return Vectors(endpoint)


@pytest.fixture
def search(agent, endpoint):
    def search(query, *flags):
        endpoint.play(calls(("notes_search", {"query": query})), text("Done."))
        return agent("ask", "--json", *(flags or FLAGS), "go").json

    return search


def found(outcome):
    return [passage["file"] for passage in outcome["tool_calls"][0]["result"]["passages"]]


def test_nothing_is_sent_without_a_model(search, vectors):
    assert (found(search("velocipede", "--docs", "notes")), vectors.texts) == ([], [])


def test_a_passage_is_found_by_meaning_and_embedded_once_for_each_model(agent, search, vectors):
    assert found(search("velocipede"))[0] == "yard.md"
    (agent.cwd / "notes/yard.md").rename(agent.cwd / "notes/moved.md")
    (agent.cwd / "notes/new.md").write_text("Ask for leave early.")
    assert found(search("vacation"))[0] == "new.md"
    assert [vectors.count(word) for word in ("shed", "refunded", "early")] == [1, 1, 1]
    search("boat", "--docs", "notes", "--embedding-model", "other")
    assert vectors.count("shed") == 2


def test_denied_and_secret_files_are_neither_sent_nor_found(agent, search, vectors):
    for name in ("board.md", "prod.env"):
        (agent.cwd / "notes" / name).write_text("The boat is PRIVATE.")
    denying = (*FLAGS, "--deny", "read_file(board.md)")
    search("boat", "--docs", "notes")
    search("boat", *denying)
    assert vectors.count("PRIVATE") == 0
    assert "board.md" in found(search("boat"))
    assert "board.md" not in found(search("boat", *denying))


def test_batches_shrink_to_the_endpoints_limit(agent, search, vectors):
    for number in range(40):
        (agent.cwd / f"notes/{number}.md").write_text(f"Note {number}.")
    (agent.cwd / "notes/long.md").write_text("On leave. " * 100)

    def refuse(texts):
        if len(texts) > 10:
            return failure(400, "batch size is invalid")
        return max(map(len, texts)) > 600 and failure(400, "The input is too long.")

    vectors.refuse = refuse
    assert found(search("vacation"))[0] == "long.md"
    assert len(vectors.texts) == len(set(vectors.texts)) == 44


def test_after_a_failure_words_answer_and_the_next_search_resumes(agent, search, vectors):
    for number in range(100):
        (agent.cwd / f"notes/{number}.md").write_text(f"Note {number}.")
    vectors.refuse = lambda texts: vectors.texts and failure(402, "No credit.")
    outcome = search("ferry")
    assert found(outcome) == ["travel.md"]
    assert "Only words" in outcome["tool_calls"][0]["result"]["note"]
    assert "No credit" in outcome["warnings"][0]
    vectors.refuse = lambda texts: None
    assert found(search("boat"))[0] == "travel.md"
    assert vectors.count("Note") == 100


def test_vectors_of_another_size_are_made_anew(search, vectors):
    search("boat")
    vectors.size = 8
    assert found(search("boat")) == []
    assert found(search("boat"))[0] == "travel.md"


def test_words_answer_while_embedding_goes_on(endpoint, vectors, tmp_path, monkeypatch):
    may_answer = threading.Event()
    vectors.refuse = lambda texts: not may_answer.wait(30)

    async def search_twice():
        settings = {"base_url": endpoint.url, "model": "m", "embedding_model": "e"}
        async with Agent(docs={"notes": str(tmp_path / "notes")}, **settings) as agent:
            for seconds in (0, 30):
                monkeypatch.setattr("agent_cli.sources.docs.meaning.MAX_WAIT_SECONDS", seconds)
                endpoint.play(calls(("notes_search", {"query": "boat"}), ids=seconds), text("Ok."))
                yield (await agent.ask("go")).tool_calls[0]["result"]
                may_answer.set()

    async def collect():
        return [result async for result in search_twice()]

    first, second = asyncio.run(collect())
    assert (first["passages"], "under way" in first["note"]) == ([], True)
    assert (second["passages"][0]["file"], vectors.count("ferry")) == ("travel.md", 1)


def test_the_requests_count_in_usage_and_budgets(agent, endpoint, search, vectors):
    agent.configure("price_input = 1000\nprice_output = 1000")
    assert search("boat")["usage"]["input_tokens"] == 2100
    rows = {row["model"]: row for row in agent("usage", "--by", "model", "--json").json}
    assert (rows["e"]["requests"], rows["e"]["cost"]) == (2, None)
    assert search("boat", *FLAGS, "--max-total-tokens", "500")["status"] == "budget_limit"
    assert len(endpoint.bodies) == 1


def test_another_profile_gets_the_documents_with_its_own_key(agent, search, vectors):
    agent.env |= {"CHAT_KEY": "key-for-chatting", "VECTOR_KEY": "key-for-vectors"}
    with FakeEndpoint() as other:
        others_vectors = Vectors(other)
        agent.configure(
            'api_key_env = "CHAT_KEY"\nembedding_profile = "v"\n'
            f'[profiles.v]\nbase_url = "{other.url}"\napi_key_env = "VECTOR_KEY"'
        )
        assert found(search("boat"))[0] == "travel.md"
    assert (vectors.keys, others_vectors.keys) == (set(), {"Bearer key-for-vectors"})


def test_a_recording_replays_where_nothing_was_embedded(agent, search, vectors):
    search("boat")
    recorded = search("velocipede", *FLAGS, "--record", "a.jsonl")
    for index in (agent.home / "document-indexes").iterdir():
        index.unlink()
    vectors.texts.clear()
    replayed = search("velocipede", *FLAGS, "--replay", "a.jsonl")
    assert (replayed["status"], found(replayed), vectors.texts) == ("done", found(recorded), [])
