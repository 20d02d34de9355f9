import base64
import json

import pytest
from mcp import types

from agent_cli.errors import ToolError
from agent_cli.files.images import Image
from agent_cli.sources.mcp.content import tool_result

PNG = b"\x89PNG\r\n\x1a\n" + bytes(range(256))
PICTURE = base64.b64encode(PNG).decode()
NOISE = base64.b64encode(bytes(range(256)) * 12).decode()
IMAGE = {"type": "image", "mimeType": "image/png", "data": PICTURE}
AUDIO = {"type": "audio", "mimeType": "audio/wav", "data": NOISE[:400]}
NOTE = {"note": "Binary content is not shown."}


def value(*blocks, structured=None, **more):
    blocks = [{"type": "text", "text": b} if isinstance(b, str) else b for b in blocks]
    answer = {"content": blocks, "structuredContent": structured, **more}
    return tool_result(types.CallToolResult.model_validate(answer))


def blob(data, kind):
    return {"type": "resource", "resource": {"uri": "a://b", "blob": data, "mimeType": kind}}


def test_text_alone():
    assert value('{"a": 1}') == {"a": 1}
    assert value("007", "[not json") == ["007", "[not json"]
    assert value() is None


@pytest.mark.parametrize(
    ("texts", "structured"),
    [
        (['{\n "b": 2, "a": "é"\n}'], {"a": "é", "b": 2}),
        (["hello"], {"result": "hello"}),
        (["42"], {"result": 42}),
        (['{"n": 1}', '{"n": 2}'], {"result": [{"n": 1}, {"n": 2}]}),
        (['{"n": 1}'], {"result": '{"n": 1}'}),
    ],
)
def test_text_that_repeats_the_structured_content_is_left_out(texts, structured):
    assert value(*texts, structured=structured) == structured


def test_any_other_text_stays():
    assert value("Only a sample.", '{"n": 1}', '{"n": 2}', structured={"n": 1}) == [
        {"n": 1},
        "Only a sample.",
        {"n": 2},
    ]
    assert value("all of it", structured={}) == "all of it"


def test_an_error_has_both_halves_and_no_base64():
    with pytest.raises(ToolError, match=r'"code": 7.*\nno such row') as raised:
        value("no such row", structured={"code": 7, "shot": PICTURE}, isError=True)
    assert PICTURE[:40] not in str(raised.value)


def test_an_image_comes_once_wherever_it_is():
    image = Image(PNG)
    assert value(IMAGE) == image
    assert value(IMAGE, structured={"content": [IMAGE]}) == {"content": [IMAGE | {"data": image}]}
    assert value(blob(PICTURE, "image/png")) == {"uri": "a://b", "image": image}
    assert value(structured={"shot": PICTURE}) == {"shot": image}
    assert value(structured={"shot": f"data:image/png;base64,{PICTURE}"}) == {"shot": image}
    assert value(json.dumps({"shot": PICTURE})) == {"shot": image}


def test_other_base64_is_decoded_or_described():
    assert value(AUDIO) == {"mime_type": "audio/wav"} | NOTE
    assert value(IMAGE | {"data": "é!"}) == {"mime_type": "image/png"} | NOTE
    assert value(blob("AAAA", "x/y")) == {"uri": "a://b", "mime_type": "x/y"} | NOTE
    assert value(blob("aGk", "text/csv"))["text"] == "hi"
    pdf = base64.b64encode(b"%PDF-1.7 and no more").decode()
    assert "damaged PDF" in value(blob(pdf, "application/pdf"))["note"]
    assert value(structured=AUDIO)["data"] == value(AUDIO)
    assert value(AUDIO, structured={"sound": AUDIO["data"]}) == {"sound": value(AUDIO)}
    assert value(structured={"file": NOISE}) == {"file": {"encoding": "base64"} | NOTE}
    assert value(f"![](data:image/png;base64,{PICTURE})").endswith("base64,[not shown])")


@pytest.mark.parametrize("text", [NOISE[:1000], "ACGT" * 2000, "9f" * 2000, "Id42\n" * 2000])
def test_what_only_resembles_a_file_is_kept(text):
    assert value(structured={"next": text}) == {"next": text}
