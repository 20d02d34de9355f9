"""No text is lost on the screen, and the screen does not depend on how the stream was cut."""

import io
import itertools
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rich.cells import cell_len
from rich.text import Text

from agent_cli import events
from agent_cli.terminal.render.painter import without_links
from agent_cli.terminal.render.transcript import Transcript

seeded = settings(derandomize=True, database=None, max_examples=150, deadline=None)

# Each W becomes a word of its own.
PIECES = [
    *(
        "W",
        "W ",
        " W W W W W W W W ",
        "WWWWWWWW",
        "日本語",
        " ",
        "    ",
        "\t",
        "\n",
        "\r\n",
        "\n\n",
    ),
    *("*", "**", " **W W** ", " *W* ", "~~", "`", " `W | W` ", "_", "\\", "&W;", "<W>", "|", "\\|"),
    *("[", "](", ")", " [W](http://W) ", "\n[W]: W", "\n# ", "\n---\n", "\n```\n", "\n~~~ W\n"),
    *("\n- ", "\n1. ", "\n> ", "> > > > ", "- - - W", "\n|W|W|\n|-|-:|\n|", "|W|W|W|\n"),
    *("$", " $W + W$ ", "\n$$", "$$\n", " \\( ", " \\) ", "\n\\[\n", "\n\\]\n"),
]
AS_WRITTEN = [
    *("2*3*4", "2 * 3 * 4", "2**3**4", "(a)**2 + (b)**2", "__init__", "a_b_c", "_private_"),
    *("*.py and *.js", "src/**/*.py or **/test_*.py", "find -name '*log*'", "*test*.py"),
    *("f(*args, **kwargs) g(**more)", "char *a, *b", "a[i](x)", "~/a ~/b", ">>> 1", ">= 5"),
    *(r"C:\dir\*.txt \\host\_x s/\(a\)/ \.", "end\\", "&amp; &lt; &#27;", "Vec<String>", "#1 C#"),
    *("![alt](http://a.test/b.png)", "[1]: http://a.test", "7. a\n7. b\n3) c", "+ added"),
    *("$5 or $10", "$5-$10", "5$ and 10$", "$HOME/$USER", "$a:$b", "$5, or 4,50$", "echo $$ or $$"),
    *("\\[1\\]", "a \\[b\\]", "$\\unknown *a* b$", "$$\n- \\unknown\n$$", "$$\na\n\nb $$"),
]


class Screen(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture(autouse=True, scope="module")
def in_colour():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TERM", "xterm")
        yield


def rendered(source, sizes=(10**6,), kind=events.Text, width=80):
    """The finished text, with its styles, and the most rows that were ever redrawn."""
    transcript = Transcript(Screen())
    text = ""
    most = 0
    sizes = itertools.cycle(sizes)
    transcript.painter.console.size = (width, 24)
    while source:
        size = next(sizes)
        transcript.show(kind(text=source[:size]))
        source = source[size:]
        text += transcript.take()
        most = max(most, len(transcript.unfinished(10_000)))
    transcript.settle()
    return text + transcript.take(), most


def plain(text):
    return re.sub("\x1b\\[[\\d;]*m", "", without_links(text))


@st.composite
def answers(draw):
    """Each word is one letter of its own, since a narrow cell breaks longer ones."""
    letters = map(chr, itertools.count(0x5000))
    source = "".join(draw(st.lists(st.sampled_from(PIECES), min_size=5, max_size=60)))
    return re.sub("W", lambda _: next(letters), source)


@seeded
@given(answers(), st.sampled_from([12, 30, 80]))
def test_every_word_survives_once(source, width):
    text = plain(rendered(source, width=width)[0])
    assert sorted(re.findall(r"[^\W_]", text)) == sorted(re.findall(r"[^\W_]", source))


@seeded
@given(
    answers(),
    st.lists(st.integers(1, 20), min_size=1, max_size=5),
    st.sampled_from([events.Text, events.Reasoning]),
    st.sampled_from([12, 30, 80]),
)
def test_any_cutting_gives_the_same_screen(source, sizes, kind, width):
    assert rendered(source, sizes, kind, width)[0] == rendered(source, kind=kind, width=width)[0]


@pytest.mark.parametrize("source", AS_WRITTEN)
def test_what_only_looks_like_markup_is_shown_as_written(source):
    assert plain(rendered(source, [1])[0]) == source + "\n"


@pytest.mark.parametrize(
    ("source", "styled", "style"),
    [
        ("**Note:** a", "Note:", "bold"),
        ("a **b\nc** d", "b\nc", "bold"),
        ("这是**重点**内容", "重点", "bold"),
        ("**the `**` sign**.", "the ** sign", "bold"),
        ("**a *b***", "b", "italic"),
        ("(*so it is*).", "so it is", "italic"),
        ("~~old~~ new", "old", "strike"),
        ("## 1. Start", "1. Start", "bold"),
        ("[a](http://a.test/b_(c))", "http://a.test/b_(c)", "underline"),
    ],
)
def test_marks_become_styles(source, styled, style):
    text = Text.from_ansi(rendered(source, [1])[0])
    parts = [text.plain[s.start : s.end] for s in text.spans if getattr(s.style, style)]
    assert "".join(parts) == styled.replace("\n", "")


@pytest.mark.parametrize(
    ("source", "shown"),
    [
        (r"So $a \times b$, and \(x^2\).", "So a × b, and x²."),
        (r"**It is $\pi$** for $5", "It is π for $5"),
        (r"面积是$\pi r^2$。", "面积是πr²。"),
        ("Then\n$$\n\\frac{a+b}{2}\n- 1\n$$\nholds.", "Then\n  (a+b)/2 - 1\nholds."),
        ("\\[ a \\leq b \\]", "  a ≤ b"),
        (r"$$a^2$$ and more", "a² and more"),
        (r"`$x^2$`", "$x^2$"),
    ],
)
def test_formulas_are_found_outside_code(source, shown):
    assert plain(rendered(source, [1])[0]) == shown + "\n"


@pytest.mark.parametrize(
    ("source", "targets"),
    [
        (
            "See https://a.test/b_(c), or (http://d.test).",
            ["https://a.test/b_(c)", "http://d.test"],
        ),
        ("[http://bank.test](http://a.test)", ["http://bank.test", "http://a.test"]),
        ("https://a.test/é", ["https://a.test/%C3%A9"]),
        ("http://a.test/\x07\x1b\\\x1b]0;owned", ["http://a.test/"]),
        ("[a](file:///etc/passwd) [b](javascript:x)", []),
    ],
)
def test_a_link_leads_to_the_url_that_is_shown(source, targets):
    text = rendered(source, [1])[0]
    assert re.findall("\x1b]8;;([^\x1b]+)", text) == targets
    assert "\x1b" not in plain(text)


def test_each_row_of_a_wrapped_link_leads_to_the_whole_url():
    url = "https://a.test/" + "b" * 30
    assert rendered(url, width=20)[0].count(f"\x1b]8;;{url}\x1b") == 3


def test_lists_and_quotes_hang_and_fit_at_any_depth():
    text = rendered("> 1. one two three four\n>    - five", width=20)[0]
    assert plain(text) == "▌ 1. one two three\n▌    four\n▌    • five\n"
    deep = "".join(f"{'  ' * n}- item{n}\n{'> ' * n}quote{n}\n" for n in range(60))
    text = plain(rendered(deep, width=40)[0])
    assert re.findall(r"[a-z]+\d+", text) == re.findall(r"[a-z]+\d+", deep)
    assert max(map(cell_len, text.split("\n"))) <= 40


def test_a_table_keeps_pipes_in_code_and_surplus_cells():
    text = rendered("|a|b|\n|-|-|\n|`int | None`|x \\| y|surplus\\")[0]
    assert plain(text).split("\n")[2] == "int | None  x | y  surplus\\"


@pytest.mark.parametrize(
    "source",
    [
        "word " * 4000,
        "x" * 20_000,
        "**open " + "word `code` " * 1000,
        "a | " * 3000,
        "- item\n" * 1500,
        "> quote\n" * 1500,
        "|h|\n|-|\n" + "|a rather long cell|\n" * 600,
        "```\n" + "x = 1\n" * 1500,
    ],
    ids=lambda source: source[:8],
)
@pytest.mark.parametrize("kind", [events.Text, events.Reasoning])
def test_the_part_that_is_redrawn_stays_bounded(source, kind):
    text, most = rendered(source, [900], kind)
    assert most < 200 and text == rendered(source, kind=kind)[0]
    assert all(text.count(letter) == source.count(letter) for letter in "wxiqc")
