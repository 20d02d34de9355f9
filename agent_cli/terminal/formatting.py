"""Formats calls, results, token counts and tables as plain text."""

import json
import re
import textwrap
from contextlib import suppress
from typing import Any

from agent_cli.events import ToolResult, Usage
from agent_cli.util.json_values import Json
from agent_cli.util.text import one_line

_TEXT_KEYS = ("stdout", "stderr", "text", "matches", "files", "result", "answer")
_UNFINISHED_ESCAPE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*)?\Z")
_LEADING_EXIT_CODE = re.compile(r'\{"exit_code": (-?\d{1,9}), "stdout": ')
_COLUMN_GAP = re.compile(r"\S {2,}(?=\S)")
_MIN_COLUMN_WIDTH = 24
_MAX_INLINE_JSON = 100
_INDENT = "    "


def call_text(name: str, arguments: Json, limit: int) -> str:
    """A call as `name(key=value)`, with at most `limit` characters of arguments."""
    listed = ", ".join(f"{key}={_json(value)}" for key, value in arguments.items())
    return f"{one_line(name, 80)}({one_line(listed, limit)})"


def status_text(event: ToolResult) -> str:
    """The call's status. A command that exited with an error counts as failed."""
    code = exit_code(event.result)
    return f"failed (exit {code})" if code and event.status == "ok" else event.status


def exit_code(result: Any) -> Any:
    """The exit code in a command's result, whole or truncated. None for any other result."""
    if is_truncated(result):
        # Older conversations have the code only in the text of `start`.
        leading = _LEADING_EXIT_CODE.match(result["start"])
        return int(leading[1]) if leading else result.get("exit_code")
    if isinstance(result, dict) and result.keys() >= {"exit_code", "stdout", "stderr"}:
        return result["exit_code"]
    return None


def is_command(result: Any) -> bool:
    return exit_code(result) is not None


def output_text(output: str) -> str:
    """A command's output without its colours, and with only the last state of a progress bar."""
    from agent_cli.process.terminal_output import final_text

    text = final_text(_UNFINISHED_ESCAPE.sub("", output))
    return text.replace("\r\n", "\n").strip("\n")


def result_lines(result: Any) -> list[str]:
    """A command's output or a file tool's result as lines. Empty for any other result."""
    if not isinstance(result, dict):
        return []
    if is_command(result) and is_truncated(result):
        return _truncated_output(result).split("\n")
    match result:
        case {"job": int(number), "saved_to": str(file), "result": str()}:
            return [f"Background job {number} has started.", f"Its output: {file}"]
    texts = _text_fields(result)
    if not texts:
        return []
    others = {key: value for key, value in result.items() if key not in texts}
    if is_command(result):
        del others["exit_code"]
        parts = [output_text(text) for text in texts.values()]
    else:
        parts = [text.replace("\r\n", "\n").rstrip("\n") for text in texts.values()]
    if others:
        parts.append(in_full(others))
    text = "\n".join(part for part in parts if part) or "no output"
    return text.split("\n")


def result_in_full(result: Any) -> str:
    """All of a result, as `/result` shows it."""
    lines = result_lines(result)
    if is_command(result):
        lines.append(f"exit code {exit_code(result)}")
    return "\n".join(lines) or in_full(result)


def result_text(result: Any) -> str:
    """The main text of a result: its lines, its error message, or else its JSON."""
    if lines := result_lines(result):
        return "\n".join(lines)
    if isinstance(result, dict) and result.keys() == {"error"}:
        result = result["error"]
    return result if isinstance(result, str) and result.strip() else _json(result)


def in_full(value: Any) -> str:
    """All of a value, with a field on each line and no JSON escapes in multi-line strings."""
    if isinstance(value, str):
        return value
    if not isinstance(value, dict) or not value:
        return _json(value, indent=2)
    return "\n".join(_field_text(key, item) for key, item in value.items())


def duration(seconds: float) -> str:
    return f"{seconds * 1000:.0f} ms" if seconds < 1 else f"{seconds:.1f} s"


def usage_text(usage: Usage, speed: float = 0) -> str:
    """The token counts and the cost on one line. `speed` is in output tokens a second."""
    parts = []
    if usage.input_tokens is not None:
        cached = ""
        if usage.cached_tokens is not None:
            percent = 100 * usage.cached_tokens // max(usage.input_tokens, 1)
            cached = f" ({usage.cached_tokens:,} cached, {percent}%)"
        parts.append(f"{usage.input_tokens:,} in{cached}")
    if usage.output_tokens is not None:
        reasoning = f" ({usage.reasoning_tokens:,} reasoning)" if usage.reasoning_tokens else ""
        parts.append(f"{usage.output_tokens:,} out{reasoning}")
    if speed:
        decimals = 1 if speed < 10 else 0
        parts.append(f"{speed:,.{decimals}f} tok/s")
    if usage.cost is not None:
        parts.append("<$0.0001" if 0 < usage.cost < 0.0001 else f"${usage.cost:.4f}")
    return " · ".join(parts) or "no token counts reported"


def columns(rows: list[list[str]]) -> str:
    """Align the rows as a table. The last column is not padded, so it can hold any text."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = []
    for *cells, last in rows:
        padded = [cell.ljust(width) for cell, width in zip(cells, widths, strict=False)]
        lines.append("  ".join([*padded, last]).rstrip() + "\n")
    return "".join(lines)


def fit_columns(text: str, width: int) -> str:
    """Wrap a table's rows within their last column. Any other text stays as it is."""
    lines = text.split("\n")
    if max(map(len, lines)) <= width:
        return text
    starts = [{gap.end() for gap in _COLUMN_GAP.finditer(line)} for line in lines if line]
    shared_starts = set.intersection(*starts) if len(starts) > 1 else set()
    if not shared_starts:
        return text
    return "\n".join(_wrap_row(line, max(shared_starts), width) for line in lines)


def _wrap_row(row: str, last_column: int, width: int) -> str:
    if not row:
        return row
    if width - last_column >= _MIN_COLUMN_WIDTH:
        indent = " " * last_column
        head = row[:last_column]
    else:
        indent = _INDENT
        head = f"{row[:last_column].rstrip()}\n{indent}"
    wrapped = textwrap.wrap(row[last_column:], max(width - len(indent), 1))
    return head + f"\n{indent}".join(wrapped)


def is_truncated(result: Any) -> bool:
    """Whether the result was too long for the model, and holds the start and end of its JSON."""
    if not isinstance(result, dict):
        return False
    return all(isinstance(result.get(key), str) for key in ("note", "start", "end"))


def _truncated_output(result: Json) -> str:
    """A line on what was cut, and the last lines of the command's output."""
    saved_to = f" See {result['saved_to']}" if "saved_to" in result else ""
    parts = [f"[The output was too long to keep whole.{saved_to}]"]
    # `end` begins inside a JSON string. From its first line break on, it can be parsed again.
    rest = result["end"].partition("\\n")[2]
    with suppress(ValueError):
        tail = json.loads(f'{{"stdout": "{rest}')
        parts += [output_text(text) for text in _text_fields(tail).values()]
    return "\n".join(part for part in parts if part)


def _text_fields(result: Json) -> dict[str, str]:
    """The fields that are best read as lines. A list of strings is joined."""
    texts = {}
    for key in _TEXT_KEYS:
        value = result.get(key)
        if isinstance(value, str):
            texts[key] = value
        elif isinstance(value, list) and all(isinstance(item, str) for item in value):
            texts[key] = "\n".join(value) or f"no {key}"
    return texts


def _field_text(key: str, value: Any) -> str:
    text = value if isinstance(value, str) and "\n" in value else _json(value)
    if len(text) > _MAX_INLINE_JSON and not isinstance(value, str):
        text = _json(value, indent=2)
    if "\n" not in text:
        return f"{key}: {text}"
    return f"{key}:\n{text}".replace("\n", f"\n{_INDENT}")


def _json(value: Any, indent: int | None = None) -> str:
    return json.dumps(value, ensure_ascii=False, indent=indent)
