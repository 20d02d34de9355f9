"""A question that is answered from a link, a search and the provider's own sources."""

import pytest

from tests.frontends.chat.screens import assert_snapshot
from tests.support.replies import calls, text

SOURCE = {"url": "https://birds.example/heron", "title": "The grey heron, and what it eats"}


@pytest.mark.parametrize("columns", [50, 120])
def test_the_look_of_a_link_a_search_and_sources(agent, endpoint, columns):
    agent.env["HOME"] = str(agent.cwd)
    search = f'[web_search]\nkind = "searxng"\nurl = "{endpoint.url}"'
    agent.configure(f"context_window = 1000000\n[chat]\nshow_reasoning = false\n{search}")
    # The endpoint gives this for any GET, so it is the page and the search service too.
    endpoint.models = {"query": "heron", "results": [SOURCE | {"content": "It eats fish."}]}
    link = f"{endpoint.url}/heron"
    cited = [{"type": "url_citation", "url_citation": SOURCE}]
    endpoint.play(
        calls(("fetch_page", {"url": link})),
        calls(("search_web", {"query": "heron diet"})),
        text("Mostly fish.", reasoning_content="Both agree.", annotations=cited),
    )
    chat = agent.chat(columns=columns, rows=40)
    chat.send(f"What does it eat? {link}", until="Allow?")
    chat.send("y", until="tok/s")
    assert_snapshot(f"research-{columns}", chat.text[chat.text.index("> What") :])
    assert b"\x1b]8;" in chat.received  # The source can be clicked.
