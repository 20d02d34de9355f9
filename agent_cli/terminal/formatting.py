"""Formats calls, results, token counts and tables as plain text."""

import re
import textwrap
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from agent_cli.events import Citation, ToolResult, Usage
from agent_cli.messages import labelled
from agent_cli.process.terminal_output import final_text
from agent_cli.util.json_values import Json, to_json
from agent_cli.util.text import one_line

if TYPE_CHECKING:
    from agent_cli.config.cache import ModelInfo

_UNFINISHED_ESCAPE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*)?\Z")
_COLUMN_GAP = re.compile(r"\S {2,}(?=\S)")
_MIN_COLUMN_WIDTH = 24
_MAX_INLINE_JSON = 100
_INDENT = "    "


def call_text(name: str, arguments: Json, limit: int) -> str:
    """A call as `name(key=value)`, with at most `limit` characters of arguments."""
    listed = ", ".join(f"{key}={to_json(value)}" for key, value in arguments.items())
    return f"{one_line(name, 80)}({one_line(listed, limit)})"


def status_text(event: ToolResult) -> str:
    """The call's status. One that ran and reports a failure, as a command can, has failed."""
    if event.status != "ok" or not event.display.failed:
        return event.status
    code = _fields(event).get("exit_code")
    return f"failed (exit {code})" if code else "failed"


def is_output(event: ToolResult) -> bool:
    """Whether the result is a command's output, whose end says how it went."""
    return "exit_code" in _fields(event)


def is_cut(event: ToolResult) -> bool:
    """Whether the result was too long for the model, and only its start and end are left."""
    return all(isinstance(_fields(event).get(key), str) for key in ("note", "start", "end"))


def output_text(output: str) -> str:
    """A command's output without its colours, and with only the last state of a progress bar."""
    text = final_text(_UNFINISHED_ESCAPE.sub("", output))
    return text.replace("\r\n", "\n").strip("\n")


def result_body(event: ToolResult, *, whole: bool = False) -> str:
    """A result for people: its text or error, or else its value, on one line unless `whole`."""
    fields = _fields(event)
    if is_output(event) and fields.keys() >= {"stdout", "stderr"}:
        streams = [output_text(str(fields[name])) for name in ("stdout", "stderr")]
        return "\n".join(filter(None, streams)) or "no output"
    if is_output(event) and is_cut(event):
        end = fields["end"].removesuffix(labelled("exit_code", str(fields["exit_code"])))
        place = f" All of it is in {fields['saved_to']}" if "saved_to" in fields else ""
        return f"[Only the end of the output is kept here.{place}]\n{output_text(end)}"
    value = event.display.text or event.result
    if isinstance(value, str) and value.strip():
        return value.replace("\r\n", "\n").rstrip("\n")
    return in_full(value) if whole else to_json(value)


def result_line(event: ToolResult, limit: int) -> str:
    """A result on one line, for a log."""
    body = result_body(event)
    if is_output(event):
        body = body.rpartition("\n")[2]
    return one_line(body, limit)


def result_extras(event: ToolResult) -> list[str]:
    """What only the user is told of a result: where an exception arose, and where files went."""
    place = [f"at {event.display.location}"] if event.display.location else []
    return place + [f"Saved {path}" for path in event.files]


def citations_text(citations: Iterable[Citation]) -> str:
    """The sources that a reply cites, as a numbered list."""
    lines = ["Sources"]
    for number, citation in enumerate(citations, 1):
        title = one_line(citation.title, 120)
        lines.append(f"{number}. {title + ' ' if title else ''}{''.join(citation.url.split())}")
    return "\n".join(lines)


def in_full(value: Any) -> str:
    """All of a value, with a field on each line and no JSON escapes in multi-line strings."""
    if isinstance(value, str):
        return value
    if not isinstance(value, dict) or not value:
        return to_json(value, indent=2)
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


def model_table(models: "list[ModelInfo]") -> str:
    """A row for each model, with its context window, prices and abilities."""
    rows = [["MODEL", "CONTEXT", "$/M IN / OUT / CACHED", "ABILITIES"]]
    for model in models:
        context = f"{model.context_window:,}" if model.context_window else "-"
        prices = (model.price_input, model.price_output, model.price_cached)
        price = " / ".join(f"{price:g}" for price in prices if price is not None)
        rows.append(
            [one_line(model.id, 200), context, price or "-", ", ".join(model.abilities) or "-"]
        )
    return columns(rows)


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


def _fields(event: ToolResult) -> Json:
    return event.result if isinstance(event.result, dict) else {}


def _field_text(key: str, value: Any) -> str:
    text = value if isinstance(value, str) and "\n" in value else to_json(value)
    if len(text) > _MAX_INLINE_JSON and not isinstance(value, str):
        text = to_json(value, indent=2)
    if "\n" not in text:
        return f"{key}: {text}"
    return f"{key}:\n{text}".replace("\n", f"\n{_INDENT}")
