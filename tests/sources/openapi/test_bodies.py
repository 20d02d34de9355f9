import os
from pathlib import Path
from urllib.parse import parse_qsl

import pytest

from agent_cli.util.json_values import LongDecimal
from tests.sources.openapi.helpers import listed, result, saved, taking
from tests.sources.openapi.service import KEY, echoed
from tests.support.replies import calls, text

JSON, FORM = "application/json", "application/x-www-form-urlencoded"
STEPS, MERGE = "application/json-patch+json", "application/merge-patch+json"
STRATEGIC = "application/strategic-merge-patch+json"
OBJECT, LIST = {"schema": {"type": "object"}}, {"schema": {"type": "array"}}
BINARY = {"type": "string", "format": "binary"}
PHOTO = {"schema": {"properties": {"photo": BINARY}}}
STEP = {"op": "remove", "path": "/a"}


@pytest.fixture
def send(api):
    Path("a.txt").write_text("purr")

    def send(content, body, method="post", extra=None, **more):
        settings = {"spec": taking(content, method), "base_url": api, "api_key_env": "PETS_KEY"}
        return result(settings, "send", {"body": body, **(extra or {})}, **more)

    return send


@pytest.mark.parametrize(
    ("content", "body", "media_type"),
    [
        ({STEPS: OBJECT, MERGE: OBJECT}, {"a": 1}, MERGE),
        ({MERGE: OBJECT, STEPS: OBJECT}, [STEP], STEPS),
        ({JSON: {}, STEPS: {}}, [STEP], STEPS),
        ({STEPS: PHOTO, "text/json": PHOTO, JSON: PHOTO}, {}, JSON),
        ({"application/a+json": OBJECT, "application/b+json": LIST}, [], "application/b+json"),
        ({"application/xml": OBJECT, FORM: OBJECT, "application/*+json": OBJECT}, {}, JSON),
        ({JSON: PHOTO, "multipart/form-data": PHOTO}, {"name": "a"}, JSON),
        ({JSON: PHOTO, "multipart/form-data": PHOTO}, {"photo": "a.txt"}, "multipart/form-data"),
        ({"text/markdown": {}}, "# A", "text/markdown"),
        ({"application/octet-stream": {}}, "a.txt", "application/octet-stream"),
        ({"*/*": {"schema": BINARY}}, "a.txt", "text/plain"),
    ],
)
def test_the_media_type_fits_the_body(send, content, body, media_type):
    answer = send(content, body, "patch")
    assert echoed[0].headers["Content-Type"].partition(";")[0] == media_type
    assert ("purr" in answer["body"]) == ("a.txt" in str(body))


def test_the_model_chooses_between_kinds_of_merge(send):
    send({MERGE: OBJECT, STRATEGIC: OBJECT}, {}, "patch", {"content_type": STRATEGIC})
    assert echoed[0].headers["Content-Type"] == STRATEGIC


@pytest.mark.parametrize(
    ("encoding", "value", "pairs"),
    [
        ({}, {"b": {"c": 1}}, [("a", '{"b": {"c": 1}}')]),
        ({}, [{"b": 1}, "c"], [("a", '{"b": 1}'), ("a", "c")]),
        ({"contentType": JSON}, [1, 2], [("a", "[1, 2]")]),
        ({"explode": True}, {"b": 1}, [("b", "1")]),
        ({"style": "deepObject"}, {"b": [{"c": True}]}, [("a[b][0][c]", "true")]),
    ],
)
def test_nested_objects_in_a_form(send, encoding, value, pairs):
    assert parse_qsl(send({FORM: {"encoding": {"a": encoding}}}, {"a": value})["body"]) == pairs


def test_an_object_in_a_multipart_form_is_a_json_part(send):
    body = send({"multipart/form-data": OBJECT}, {"a": {"b": 1}})["body"]
    assert 'name="a"\r\nContent-Type: application/json\r\n\r\n{"b": 1}\r\n' in body


def test_uploads_are_named_in_the_question(api):
    Path("a.txt").write_text("purr")
    Path("b.png").write_text("meow")
    Path("link").symlink_to("b.png")
    spec, asked = f"{api}/openapi.json", []
    assert "path in photos" in str(listed(spec)["add_album"].parameters)
    body = {"title": "Cats", "photos": ["a.txt", "link"]}
    assert result(spec, "add_album", {"body": body}, asked) == {
        "Cats": [["a.txt", "text/plain", "purr"], ["b.png", "image/png", "meow"]]
    }
    assert asked[0].preview.splitlines()[1:] == [
        f"Uploads {Path.cwd() / name} (4 bytes)" for name in ("a.txt", "b.png")
    ]


def test_a_field_named_file_is_one(send):
    form = {"schema": {"properties": {"file": {"type": "string"}}}}
    assert "purr" in send({"multipart/form-data": form}, {"file": "a.txt"})["body"]


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("../a.txt", "outside the working directory"),
        ("out", "outside the working directory"),
        (".env", "secrets"),
        ("harmless", "secrets"),
        ("notes.txt", "keys"),
        ("absent", "No such file"),
        ("nul\0", "Cannot upload"),
        ("pipe", "not a plain file"),
        ("huge", "over 50 MB"),
    ],
)
def test_files_that_are_never_uploaded(send, monkeypatch, path, message):
    Path("work").mkdir()
    monkeypatch.chdir("work")
    for name in (".env", "notes.txt"):
        Path(name).write_text(KEY if name == "notes.txt" else "text")
    Path("out").symlink_to("../a.txt")
    Path("harmless").symlink_to(".env")
    os.mkfifo("pipe")
    with Path("huge").open("wb") as file:
        file.truncate(10**9)
    assert message in send({"multipart/form-data": PHOTO}, {"photo": path})["error"]
    assert message in send({"image/png": {}}, path)["error"]
    assert not echoed


def test_a_file_that_a_rule_denies_is_never_uploaded(api, run, endpoint):
    Path("ruled.txt").write_text("text")
    endpoint.play(calls(("send", {"body": "ruled.txt"})), text("Done."))
    source = {"spec": taking({"image/png": {}}), "base_url": api}
    events = run(openapi={"pets": source}, allow=["send"], deny=["read_file(ruled.txt)"])
    assert "A rule of the user's keeps ruled.txt" in str(events)
    assert not echoed


def test_no_file_is_uploaded_without_approval(send):
    assert "refused" in send({"image/png": {}}, "a.txt", allowed=False)["error"]
    assert "Invalid arguments" in send({"image/png": {}}, "a.txt", "get")["error"]
    assert not echoed


def test_choices_that_overlap_are_left_to_the_server(send):
    pets = [{"properties": {"purrs": {"type": "boolean"}}}, {"properties": {"barks": {}}}]
    assert "error" not in send({JSON: {"schema": {"oneOf": pets}}}, {"purrs": True})


@pytest.mark.parametrize(
    "operation",
    [
        {"parameters": None},
        {"requestBody": {"description": "None."}},
        {"requestBody": {"content": {JSON: None}}},
    ],
)
def test_a_key_with_nothing_under_it_costs_no_operation(api, operation):
    assert listed({"spec": saved({"/a": {"post": operation}}), "base_url": api})


def test_an_upload_whose_name_starts_with_a_tilde(send):
    Path("~a.txt").write_text("purr")
    assert send({"application/octet-stream": {}}, "~a.txt")["body"] == "purr"


def test_a_long_decimal_is_sent_with_all_its_digits(api):
    spec = taking({"application/json": {"schema": {"type": "object"}}})
    amount = LongDecimal("1.123456789012345678")
    echo = result({"spec": spec, "base_url": api}, "send", {"body": {"amount": amount}})
    assert echo["body"] == '{"amount": 1.123456789012345678}'
