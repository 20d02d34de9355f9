"""Reads a hook's answer from its exit code and its output."""

import json
import re
from dataclasses import dataclass, replace
from typing import Any, Literal

from agent_cli.process.terminal_output import final_text
from agent_cli.util.json_values import Json, parse_json
from agent_cli.util.secrets import redact
from agent_cli.util.text import cut_middle

MAX_TEXT_CHARACTERS = 10_000
NOT_FOUND = 127
"""The shell's exit code for a program that is missing."""

_NOT_EXECUTABLE = 126
_BLOCKING_EXIT_CODE = 2
_EVENTS_WITH_PLAIN_CONTEXT = ("SessionStart", "UserPromptSubmit")
_ANSWER_KEY = re.compile(
    r'"(decision|permissionDecision|continue|hookSpecificOutput|updated(MCP)?ToolOutput)"\s*:'
)
_NO_REASON = "It gave no reason."


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """What one hook has answered. An empty text means that it did not say this."""

    failure: str = ""
    """Why the hook gave no usable answer."""
    could_run: bool = True
    """False if it failed without having looked at its input, or ran out of time."""
    objection: str = ""
    """Its reason for blocking."""
    stop_reason: str = ""
    """Its reason for ending the whole turn."""
    context: str = ""
    """Text for the model."""
    message: str = ""
    """Text for the user."""
    decision: Literal["allow", "ask", "defer"] | None = None
    updated_input: Json | None = None
    updated_output: Any = None
    updated_mcp_output: Any = None


def cannot_run(cause: str) -> Outcome:
    return Outcome(failure=cause, could_run=False)


def read_outcome(event: str, exit_code: int, stdout: str, stderr: str) -> Outcome:
    """A valid answer in JSON counts under any exit code, and exit 2 always blocks."""
    text = stdout.removeprefix("\ufeff").strip()
    answer, problem = _read_answer(text)
    if exit_code == _BLOCKING_EXIT_CODE:
        reason = (answer and answer.objection) or _clean(stderr) or ("" if answer else _clean(text))
        return replace(answer or Outcome(), objection=reason or _NO_REASON, decision=None)
    has_verdict = _ANSWER_KEY.search(text) is not None
    if answer and (exit_code == 0 or has_verdict):
        return answer
    if exit_code != 0:
        failure = f"It exited with {exit_code}. {_clean(stderr)[-1000:]}".strip()
        return Outcome(failure=failure, could_run=exit_code not in (_NOT_EXECUTABLE, NOT_FOUND))
    takes_plain_text = event in _EVENTS_WITH_PLAIN_CONTEXT
    if not problem or (takes_plain_text and (event == "SessionStart" or not has_verdict)):
        return Outcome(context=_clean(text) if takes_plain_text else "")
    # A hook that meant to replace the output has not passed the original.
    return Outcome(
        failure=f"Its answer is not valid: {problem}.", could_run="ToolOutput" not in text
    )


def _read_answer(text: str) -> tuple[Outcome | None, str]:
    """The answer in a hook's output, or else what is wrong with it, if it was meant as one."""
    if not _ANSWER_KEY.search(text) and not text.startswith("{"):
        return None, ""
    try:
        return _from_json(_json_answer(text)), ""
    except (ValueError, RecursionError) as error:
        return None, str(error)


def _json_answer(text: str) -> Json:
    """The JSON object in a hook's output, among any log lines. Raises ValueError without one."""
    decoder = json.JSONDecoder(strict=False)
    objects = []
    end = 0
    for brace in re.finditer(r"^\{", text, re.MULTILINE):
        if brace.start() >= end:
            _, end = decoder.raw_decode(text, brace.start())
            objects.append(text[brace.start() : end])
    answers = [each for each in objects if _ANSWER_KEY.search(each)] or objects[:1]
    if len(answers) != 1:
        raise ValueError("it must be one JSON object that begins a line")
    answer: Json = parse_json(answers[0])
    return answer


def _from_json(answer: Json) -> Outcome:
    """Raises ValueError for a field that cannot be understood."""
    specific = answer.get("hookSpecificOutput") or {}
    if not isinstance(specific, dict):
        raise ValueError("hookSpecificOutput must be an object")
    fields = answer | specific
    updated_input = fields.get("updatedInput")
    if updated_input is not None and not isinstance(updated_input, dict):
        raise ValueError("updatedInput must be an object")
    verdicts = [fields.get("permissionDecision"), fields.get("decision")]
    for verdict in verdicts:
        if verdict not in (None, "allow", "approve", "ask", "defer", "deny", "block"):
            raise ValueError(f"the decision {verdict!r} is unknown")
    reason = _clean(fields.get("permissionDecisionReason") or fields.get("reason"))
    is_blocked = "deny" in verdicts or "block" in verdicts
    is_stopped = answer.get("continue") is False
    decision: Literal["allow", "ask", "defer"] | None = None
    messages = [_clean(answer.get("systemMessage"))]
    if "ask" in verdicts or "defer" in verdicts:
        decision = "defer" if "defer" in verdicts else "ask"
        messages.append(reason)
    elif "allow" in verdicts or "approve" in verdicts:
        decision = "allow"
    return Outcome(
        objection=(reason or _NO_REASON) if is_blocked else "",
        stop_reason=(_clean(answer.get("stopReason")) or _NO_REASON) if is_stopped else "",
        context=_clean(fields.get("additionalContext")),
        message=" ".join(filter(None, messages)),
        decision=decision,
        updated_input=updated_input,
        updated_output=fields.get("updatedToolOutput"),
        updated_mcp_output=fields.get("updatedMCPToolOutput"),
    )


def _clean(value: object) -> str:
    """The value as text that is fit for the model: without keys, and not too long."""
    return cut_middle(redact(final_text(str(value or ""))).strip(), MAX_TEXT_CHARACTERS)
