"""Reads a hook's answer from its exit code and its output."""

import json
import re
from typing import Literal

from agent_cli.process.terminal_output import final_text
from agent_cli.util.json_values import Json, parse_json
from agent_cli.util.quick_dataclass import quick_dataclass
from agent_cli.util.secrets import redact

MAX_TEXT_CHARACTERS = 10_000

_BLOCKING_EXIT_CODE = 2
_EVENTS_WITH_PLAIN_CONTEXT = ("SessionStart", "UserPromptSubmit")
_ANSWER_KEY = re.compile(r'"(decision|permissionDecision|continue|hookSpecificOutput)"\s*:')
_NO_REASON = "It gave no reason."


@quick_dataclass(kw_only=True)
class Outcome:
    """What one hook has answered. An empty text means that it did not say this."""

    failure: str = ""
    """Why the hook gave no usable answer."""
    objection: str = ""
    """Its reason for blocking."""
    stop_reason: str = ""
    """Its reason for ending the whole turn."""
    context: str = ""
    """Text for the model."""
    message: str = ""
    """Text for the user."""
    decision: Literal["allow", "ask"] | None = None
    updated_input: Json | None = None


def read_outcome(event: str, exit_code: int, stdout: str, stderr: str) -> Outcome:
    if exit_code == _BLOCKING_EXIT_CODE:
        return Outcome(objection=_clean(stderr) or _clean(stdout) or _NO_REASON)
    if exit_code != 0:
        return Outcome(failure=f"It exited with {exit_code}. {_clean(stderr)[-1000:]}".strip())
    text = stdout.removeprefix("\ufeff").strip()
    plain = Outcome(context=_clean(text) if event in _EVENTS_WITH_PLAIN_CONTEXT else "")
    has_answer = _ANSWER_KEY.search(text) is not None
    if not has_answer and not text.startswith("{"):
        return plain
    try:
        return _from_json(_json_answer(text))
    except (ValueError, RecursionError) as error:
        may_be_a_verdict = has_answer and event != "SessionStart"
        if plain.context and not may_be_a_verdict:
            return plain
        return Outcome(failure=f"Its answer is not valid: {error}.")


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
        if verdict not in (None, "allow", "approve", "ask", "deny", "block"):
            raise ValueError(f"the decision {verdict!r} is unknown")
    reason = _clean(fields.get("permissionDecisionReason") or fields.get("reason"))
    is_blocked = "deny" in verdicts or "block" in verdicts
    is_stopped = answer.get("continue") is False
    decision: Literal["allow", "ask"] | None = None
    messages = [_clean(answer.get("systemMessage"))]
    if "ask" in verdicts:
        decision = "ask"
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
    )


def _clean(value: object) -> str:
    """The value as text that is fit for the model: without keys, and not too long."""
    text = redact(final_text(str(value or ""))).strip()
    if len(text) <= MAX_TEXT_CHARACTERS:
        return text
    half = MAX_TEXT_CHARACTERS // 2
    return f"{text[:half]}\n[The middle was cut here.]\n{text[-half:]}"
