"""Front matter, YAML and JSON5 as people write them: a setting is never dropped or changed."""

import pytest

from agent_cli.files import front_matter
from agent_cli.files.json_files import parse_object
from agent_cli.files.yaml_reader import parse_yaml

ALIASES = "a0: &a0 [x, x]\n" + "".join(
    f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 12)
)
YAML_READERS = {
    "yaml": parse_yaml,
    "front matter": lambda text: front_matter.split(f"---\n{text}\n---\nText")[0],
}


@pytest.mark.parametrize("reader", YAML_READERS)
@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("a: [NO, on, 2026-03-19, 01234, 1:30]", ["NO", "on", "2026-03-19", "01234", "1:30"]),
        ("a: [true, null, 5, .5, 1e3]", [True, None, 5, 0.5, 1000]),
        ("a: 5 # five", 5),
        ("a: {200: 🔍}", {"200": "🔍"}),
        ("b: &b {x: 1, y: 1}\na: {<<: *b, y: 2}", {"x": 1, "y": 2}),
        ("a: |\n  b: see ticket #4\n", "b: see ticket #4\n"),
    ],
)
def test_yaml_values(reader, text, value):
    assert YAML_READERS[reader](text)["a"] == value


@pytest.mark.parametrize("reader", YAML_READERS)
@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("deny: [a]\ndeny: [b]", "'deny' a second time"),
        ("a:\n  - {b: 1, 'b': 2}", "'b' a second time"),
        (ALIASES, "aliases expand too far"),
        ("a: &a [*a]", "aliases expand too far"),
        ("a: " + "[" * 5000, "nest"),
        ("a: !!python/name:os.system", "line"),
        ("a: b: c", "not valid YAML"),
    ],
    ids=lambda text: text[:20],
)
def test_yaml_that_is_refused(reader, text, cause):
    with pytest.raises(ValueError, match=cause):
        YAML_READERS[reader](text)


def test_a_caller_can_let_the_last_of_a_repeated_key_win():
    assert parse_yaml("a: 1\na: 2", repeats_ok=True) == {"a": 2}


@pytest.mark.parametrize(
    ("line", "value"),
    [
        ("prompt: Sum up ticket #{id} now", "Sum up ticket #{id} now"),
        ("prompt: {id} isn't: [done]", "{id} isn't: [done]"),
        ("prompt: Two\n  lines 🔍", "Two lines 🔍"),
        ("prompt: Sort it.    # filled later", "Sort it."),
        ('prompt: "Sort #1." # a comment', "Sort #1."),
        ("argument-hint: [a] [b]", "[a] [b]"),
    ],
)
def test_prose_needs_no_quotes(line, value):
    assert list(front_matter.split(f"---\n{line}\n---\n")[0].values()) == [value]


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("above", ["", "\ufeff", "\n\n", "<!-- Ours,\nreally -->\n", "# Ours\n"])
def test_settings_are_found_below_comments(above, newline):
    text = f"{above}---\ndeny: [run_shell]\n---\nYou help.\n".replace("\n", newline)
    assert front_matter.split(text) == ({"deny": ["run_shell"]}, "You help.")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("Ours\n---\ndeny: [a]\n---\n", "text above"),
        ("---\ndeny: [a]\n", "no end"),
        ("+++\ndeny = ['a']\n+++\n", "key: value"),
        ("---\ncheck: make test #1\n---\n", "cuts the value in line 2"),
        ("<!-- -->\n\n---\na: 1\na: 2\n---\n", "line 5"),
    ],
)
def test_settings_are_never_taken_for_text(text, cause):
    with pytest.raises(ValueError, match=cause):
        front_matter.split(text)


@pytest.mark.parametrize(
    "text", ["Plain.", "# Title\n---\nWords\n---\nMore", "Write:\n```\n---\ntitle: x\n---\n```"]
)
def test_text_is_never_taken_for_settings(text):
    assert front_matter.split(text) == ({}, text)


@pytest.mark.parametrize(
    ("text", "value"),
    [("", {}), ("// none", {}), ('\ufeff{"a": 1}', {"a": 1}), ("{a: [1,], /* b */}", {"a": [1]})],
)
def test_json_as_people_write_it(text, value):
    assert parse_object(text) == value


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"a": {"b": 1, "b": 2}}', "'b' twice"),
        ("{b: 1, b: 2,}", "'b' twice"),
        ('{"a": 1,\n\n"b"}', "line 3"),
        ("[1]", "object"),
        ("[" * 50_000, "too deeply"),
    ],
    ids=lambda text: text[:20],
)
def test_json_that_is_refused(text, cause):
    with pytest.raises(ValueError, match=cause):
        parse_object(text)
