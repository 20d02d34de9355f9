import io
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agent_cli import events
from agent_cli.frontends.render.transcript import Transcript

BLOCKS = [
    "A paragraph of words that is long enough to wrap more than once on a screen of this width. "
    * 3,
    "Words with **bold that " + "goes on and " * 12 + "ends** and `code`.",
    "## A heading",
    "- one\n- two\n  - nested",
    "1. first\n   ```py\n   x = 1\n\n   y = 2\n   ```\n2. second",
    "| left | right |\n|---|---|\n| cell | more |",
    "> quoted\n> twice",
    "````md\n```\ninner\n```\n````",
    "[label]: http://example.test/kept <b>tags</b>",
    "line one\r\nline two",
]


def rendered(source, size, kind=events.Text):
    """The finished text, and the most lines that were ever redrawn."""
    transcript, text, most = Transcript(io.StringIO()), "", 0
    for start in range(0, len(source), size):
        transcript.show(kind(text=source[start : start + size]))
        text += transcript.take()
        most = max(most, len(transcript.unfinished(10_000)))
    transcript.settle()
    return text + transcript.take(), most


@settings(derandomize=True, database=None, max_examples=40, deadline=None)
@given(st.lists(st.sampled_from(BLOCKS), min_size=1, max_size=4), st.integers(3, 60))
def test_each_word_is_shown_once_however_the_text_is_cut(blocks, size):
    source = "\n\n".join(blocks)
    text, _ = rendered(source, size)
    assert re.findall("[A-Za-z]+", text) == re.findall("[A-Za-z]+", source)
    assert "**" not in text
    assert "\\r" not in text


@pytest.mark.parametrize(
    "source",
    [
        "word " * 4000,
        "x" * 20_000,
        "- item\n" * 1500,
        "> quote\n" * 1500,
        "|h|\n|-|\n" + "|a rather long cell|\n" * 600,
        "```py\n" + "x = 1\n" * 1500,
    ],
    ids=lambda source: source[:8],
)
@pytest.mark.parametrize("kind", [events.Text, events.Reasoning])
def test_the_part_that_is_redrawn_stays_bounded(source, kind):
    text, most = rendered(source, 900, kind)
    assert most < 400 < len(text)
    assert all(text.count(letter) == source.count(letter) for letter in "wxiqc")
