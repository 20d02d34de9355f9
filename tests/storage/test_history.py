from prompt_toolkit.history import FileHistory

from agent_cli.storage import history


def texts():
    return [entry.text for entry in history.load()]


def test_entries_come_back_as_they_were_typed(home):
    typed = ["one\n\n+two\n# three", "a\rb\u2028c", " /help"]
    history.add(typed, "first")
    assert history.load() == [(text, "first") for text in typed]
    assert (home / "history").stat().st_mode & 0o077 == 0


def test_forgetting_a_conversation_leaves_the_others(home):
    history.add(["the same", "!echo hunter2"], "first")
    history.add(["the same"], "second")
    history.forget("first", ["the same"])
    assert history.load() == [("the same", "second")]
    assert "hunter2" not in (home / "history").read_text()


def test_entries_of_earlier_releases_are_forgotten_by_their_text(home):
    for text in ("about pears", "see\n@a.txt "):
        FileHistory(home / "history").store_string(text)
    assert texts() == ["about pears", "see\n@a.txt "]
    history.forget("first", ['see\n@a.txt\n\n<file name="a.txt">\n</file>'])
    assert history.load() == [("about pears", None)]


def test_forgetting_makes_no_file(home):
    history.forget("first", ["go"])
    assert not list(home.iterdir())
