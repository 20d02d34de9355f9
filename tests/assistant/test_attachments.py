import os
import threading
from pathlib import Path
from types import SimpleNamespace

import pytest

from agent_cli.assistant import attachments
from agent_cli.assistant.attachments import (
    Overflow,
    TextFile,
    compose,
    read_attachment,
    read_mention,
    take_apart,
)
from agent_cli.errors import UsageError
from agent_cli.files import large_text
from agent_cli.system.environment import Environment
from agent_cli.terminal.stdin import read_piped
from agent_cli.util.secrets import protect
from tests.toolbox.samples import drawn_pdf, picture_at, word_document

SCAN = picture_at(0, 0, 600)
KEY = "sk-a-key-in-a-long-log"
LOG = "".join(f"{number} all is well\n" for number in range(20_000))


def model(vision=None):
    return SimpleNamespace(
        facts=SimpleNamespace(vision=vision), endpoint=SimpleNamespace(model="m")
    )


@pytest.fixture
def attach(tmp_path):
    def attach(name, content):
        (tmp_path / name).write_bytes(content)
        return read_attachment(name, Environment(tmp_path, {}), lambda note: None)

    return attach


def piped(content):
    reading, writing = os.pipe()

    def feed():
        with os.fdopen(writing, "wb", buffering=0) as pipe:
            pipe.write(content)

    feeder = threading.Thread(target=feed)
    feeder.start()
    with os.fdopen(reading, "rb") as pipe:
        try:
            return read_piped(reading, lambda note: None)
        finally:
            pipe.read()
            feeder.join()


def test_piped_text_and_documents_join_the_prompt():
    for content in b"heron\r\n", word_document("heron"):
        assert compose("Who?", [piped(content)], model()).text == "Who?\n\nheron"
    assert piped(b" \n") is None


def test_a_message_is_taken_apart_as_it_was_composed():
    files = [TextFile("a.txt", "one\n\ntwo"), TextFile("b.txt", "three")]
    assert take_apart(compose("Why?", files, model())) == ("Why?", files)


def test_html_is_attached_as_its_text_and_mentioned_as_its_source(attach, tmp_path):
    assert attach("a.html", b"<p>heron</p>").text == "heron"
    assert read_mention("a.html", Environment(tmp_path, {}), print).text == "<p>heron</p>"


def test_a_scan_goes_as_pictures_to_a_model_that_can_see(attach):
    scan = attach("a.pdf", drawn_pdf(SCAN, SCAN))
    names = [image.name for image in compose("Who?", [scan], model()).images]
    assert names == ["a.pdf, page 1", "a.pdf, page 2"]
    with pytest.raises(UsageError, match="OCR"):
        compose("Who?", [scan], model(vision=False))
    with pytest.raises(UsageError, match="At most 20 pages"):
        attach("a.pdf", drawn_pdf(*[SCAN] * 21))


@pytest.mark.parametrize("fits_in_memory", [True, False])
@pytest.mark.parametrize("way", ["piped", "attached"])
def test_a_long_log_is_kept_whole_as_a_file(attach, tmp_path, monkeypatch, way, fits_in_memory):
    protect(KEY)
    if not fits_in_memory:
        monkeypatch.setattr("agent_cli.files.documents.MAX_DOCUMENT_BYTES", 1000)
    content = f"{LOG}{KEY} failed\n".encode()
    log = piped(content) if way == "piped" else attach("app.log", content)
    notes = []
    overflow = Overflow(tmp_path / "kept", 8192, notes.append)
    text = compose("Errors?", [log, TextFile("b", "short")], model(), overflow).text
    (kept,) = Path(overflow.directory).iterdir()
    assert str(kept) in text and "short" in text and len(text) < 2000
    assert kept.read_text().strip() == f"{LOG}[key removed] failed"
    assert kept.stat().st_mode & 0o077 == 0 and "too long" in notes[0]


def test_a_long_table_points_to_the_database(attach, tmp_path, monkeypatch):
    table = attach("a.csv", LOG.encode())
    assert "--data" in compose("Sum?", [table], model(), Overflow(tmp_path, 8192, print)).text
    monkeypatch.setattr(attachments, "LARGEST_INPUT", 1000)
    with pytest.raises(UsageError, match="--data"):
        compose("Sum?", [table], model())


@pytest.mark.parametrize(
    ("content", "cause"), [(LOG.encode(), "limit"), (bytes(9999), "binary")], ids=["long", "binary"]
)
def test_a_stream_past_the_limit_is_refused(monkeypatch, content, cause):
    monkeypatch.setattr("agent_cli.files.documents.MAX_DOCUMENT_BYTES", 1000)
    monkeypatch.setattr(large_text, "MAX_TEXT_BYTES", 100_000)
    with pytest.raises(UsageError, match=cause):
        piped(content)
