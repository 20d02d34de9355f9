"""Replies on the Responses and Messages wires, and what their real servers object to."""

import json
import re

from tests.support import replies
from tests.support.replies import Raw, json_reply


def event(name, **fields):
    return f"event: {name}\n" + replies.sse({"type": name, **fields})


def say(words):
    return {"say": words}


def think(words, seal):
    return {"think": words, "seal": seal}


def call(name, call_id="call_1", **arguments):
    return {"call": name, "id": call_id, "arguments": arguments}


def reply(wire, *parts, cut=False):
    """The same reply on any wire, streamed if the request asks for that."""
    return lambda body: _BUILDERS[wire](parts, cut, body.get("stream"))


def _chat(parts, cut, stream):
    message = {"content": "".join(part.get("say", "") for part in parts), "tool_calls": []}
    for part in parts:
        if "think" in part:
            detail = {"type": "reasoning.text", "text": part["think"], "signature": part["seal"]}
            message["reasoning_details"] = [detail]
        if "call" in part:
            function = {"name": part["call"], "arguments": json.dumps(part["arguments"])}
            message["tool_calls"].append({"id": part["id"], "function": function})
    choice = {"message": message, "finish_reason": "length" if cut else "stop"}
    return json_reply({"choices": [choice], "usage": replies.COUNTS})


def _responses(parts, cut, stream):
    items, events = [], []
    for index, part in enumerate(parts):
        if "say" in part:
            content = [{"type": "output_text", "text": part["say"]}]
            item = {
                "type": "message",
                "id": f"msg_{index}",
                "status": "completed",
                "content": content,
            }
            item["phase"] = part.get("phase", "final_answer")
            events.append(
                event("response.output_text.delta", output_index=index, delta=part["say"])
            )
        elif "think" in part:
            item = {"type": "reasoning", "id": f"rs_{index}", "encrypted_content": part["seal"]}
            item["summary"] = [{"type": "summary_text", "text": part["think"]}]
        else:
            item = {"type": "function_call", "id": f"fc_{index}", "status": "completed"}
            item |= {"call_id": part["id"], "name": part["call"]}
            item["arguments"] = json.dumps(part["arguments"])
        items.append(item)
        events.append(event("response.output_item.done", output_index=index, item=item))
    usage = {"input_tokens": 50, "input_tokens_details": {"cached_tokens": 30}, "output_tokens": 5}
    whole = {"status": "incomplete" if cut else "completed", "output": items, "usage": usage}
    end = event(f"response.{whole['status']}", response=whole)
    return Raw([*events, end]) if stream else json_reply(whole)


def _messages(parts, cut, stream):
    usage = {"input_tokens": 5, "cache_read_input_tokens": 30, "cache_creation_input_tokens": 15}
    blocks, events = [], [event("message_start", message={"content": [], "usage": usage})]
    for index, part in enumerate(parts):
        if "say" in part:
            start, deltas = {"type": "text"}, {"text": part["say"]}
        elif "think" in part:
            start, deltas = (
                {"type": "thinking"},
                {"thinking": part["think"], "signature": part["seal"]},
            )
        else:
            start = {"type": "tool_use", "id": part["id"], "name": part["call"], "input": {}}
            deltas = {"partial_json": json.dumps(part["arguments"])}
        blocks.append(start | ({"input": part["arguments"]} if "call" in part else deltas))
        events.append(event("content_block_start", index=index, content_block=start))
        events += [
            event("content_block_delta", index=index, delta={k: v}) for k, v in deltas.items()
        ]
    end = {"stop_reason": "max_tokens" if cut else "end_turn"}
    if not stream:
        usage["output_tokens"] = 5
        return json_reply({"type": "message", "content": blocks, "usage": usage, **end})
    last = {"output_tokens": 5, "input_tokens": None}
    return Raw([*events, event("message_delta", delta=end, usage=last), event("message_stop")])


_BUILDERS = {"chat": _chat, "responses": _responses, "messages": _messages}


def responses_objections(body):
    """The names are those of the openai SDK's own types."""
    from openai.types.responses import response_create_params

    known = response_create_params.ResponseCreateParamsStreaming.__annotations__
    found = [f"unknown field {name}" for name in body if name not in known]
    found += ["it would be stored"] * (body["store"] is not False)
    found += [
        "a tool leaves strict unsaid" for tool in body.get("tools", []) if "strict" not in tool
    ]
    items, waiting, seen = body["input"], [], set()
    for item, following in zip(items, [*items[1:], {}], strict=True):
        kind = item.get("type") or item["role"]
        if kind == "reasoning" and not ("id" in following and item["encrypted_content"]):
            found.append("reasoning without its seal, or without the item after it")
        if kind == "function_call":
            if not 0 < len(item["call_id"]) <= 64 or item["call_id"] in seen:
                found.append(f"a bad id in {item}")
            waiting.append(item["call_id"])
            seen.add(item["call_id"])
        if kind == "function_call_output":
            found += ["a result out of place"] * (waiting[:1] != [item["call_id"]])
            del waiting[:1]
        found += ["a call without a result"] * bool(kind == "user" and waiting)
    return found + ["a call without a result"] * bool(waiting)


def messages_objections(body):
    known = "model max_tokens messages system tools tool_choice stream thinking temperature"
    found = [name for name in body if name not in f"{known} output_config cache_control".split()]
    budget = body.get("thinking", {}).get("budget_tokens")
    if budget and not 1024 <= budget < body["max_tokens"]:
        found.append("a bad budget")
    if budget and body.get("tool_choice", {}).get("type") in ("any", "tool"):
        found.append("a forced choice with a budget")
    roles = "".join(message["role"][0] for message in body["messages"])
    found += [f"roles out of order: {roles}"] * (not re.fullmatch("u(au)*", roles))
    waiting, seen = [], []
    for blocks in (message["content"] for message in body["messages"]):
        if [block.get("tool_use_id") for block in blocks if "tool_use_id" in block] != waiting:
            found.append(f"no results for {waiting}")
        if not blocks or any(b["type"] == "text" and not b["text"].strip() for b in blocks):
            found.append("an empty message or block")
        if blocks[-1]["type"] == "thinking" or any(b.get("signature") == "" for b in blocks):
            found.append("thinking that is last or unsigned")
        seen += (waiting := [block["id"] for block in blocks if block["type"] == "tool_use"])
    if len({each for each in seen if re.fullmatch(r"[\w-]+", each, re.ASCII)}) < len(seen):
        found.append(f"bad ids: {seen}")
    return found
