"""Writes a saved conversation's last turn as a case for a suite."""

from collections.abc import Iterator, Sequence
from typing import Any

import tomli_w

from agent_cli.assistant import history
from agent_cli.core.conversation import begins_a_turn
from agent_cli.errors import UsageError
from agent_cli.messages import AssistantMessage, Message, ToolMessage, UserMessage
from agent_cli.tooling.toolset import ASK_USER, CALL_TOOL, FIND_TOOLS, SPAWN_SUBAGENT
from agent_cli.util.json_values import Json

_HEADING = "# These checks hold what happened. Change them to what should happen.\n"


def case_from(messages: Sequence[Message], name: str) -> str:
    """A suite of one case, in which the earlier turns are the history."""
    starts = [index for index, message in enumerate(messages) if begins_a_turn(message)]
    prompt = messages[starts[-1]] if starts else None
    if not (isinstance(prompt, UserMessage) and prompt.own_text.strip()):
        raise UsageError(f"The last turn of {name} has no text to make a prompt of.")
    made = list(_calls_in(messages[starts[-1] :]))
    case: Json = {"name": name, "prompt": prompt.own_text}
    if made:
        case["calls"] = [{"name": tool, "arguments": _in_toml(given)} for tool, given, _ in made]
    else:
        case["max_steps"] = 1
    if results := _canned_results(made):
        case["results"] = results
    if starts[-1]:
        case["history"] = history.to_json(messages[: starts[-1]])
    # As tables of an array, the text can be added to the end of another suite.
    return _HEADING + "[[case]]\n" + tomli_w.dumps({"case": case}).partition("[case]\n")[2]


def _calls_in(turn: Sequence[Message]) -> Iterator[tuple[str, Json, ToolMessage | None]]:
    """Each call's tool, arguments and result. A tool that was found by search counts as itself."""
    for index, message in enumerate(turn):
        results = _results_after(turn, index) if isinstance(message, AssistantMessage) else {}
        for call in message.calls if isinstance(message, AssistantMessage) else ():
            match call.name, call.parsed or {}:
                case tool, {"name": str(name), "arguments": dict(arguments)} if tool == CALL_TOOL:
                    yield name, arguments, results.get(call.id)
                case tool, arguments if tool not in (ASK_USER, FIND_TOOLS):
                    yield tool, arguments, results.get(call.id)


def _results_after(turn: Sequence[Message], reply: int) -> dict[str, ToolMessage]:
    """Those of one reply alone, since a model may use the same ids in each."""
    results = {}
    for message in turn[reply + 1 :]:
        if not isinstance(message, ToolMessage):
            break
        results[message.call_id] = message
    return results


def _canned_results(made: Sequence[tuple[str, Json, ToolMessage | None]]) -> Json:
    """The results of the tools that gave only one, and of all that needed approval.

    So the case neither makes a change again, nor depends on data that has changed since.
    """
    by_tool: dict[str, list[ToolMessage]] = {}
    for tool, _, result in made:
        if result and result.status == "ok" and tool != SPAWN_SUBAGENT:
            by_tool.setdefault(tool, []).append(result)
    return {
        tool: last.text if last.value is None or _in_toml(last.value) != last.value else last.value
        for tool, (*others, last) in by_tool.items()
        if all(each.value == last.value for each in others)
        or any(each.approved_by for each in (*others, last))
    }


def _in_toml(value: Any) -> Any:
    """The value without its nulls, which TOML lacks. A list that holds one goes whole."""
    if isinstance(value, dict):
        kept = {key: _in_toml(item) for key, item in value.items()}
        return {key: item for key, item in kept.items() if item is not None}
    if isinstance(value, list):
        items = [_in_toml(item) for item in value]
        return None if None in items else items
    return value
