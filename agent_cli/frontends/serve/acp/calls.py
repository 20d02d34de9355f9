"""Describes a tool call to an editor: its kind, its place, its diff and its result."""

import os
import re
from dataclasses import dataclass, field
from typing import Any

from acp import schema

from agent_cli.events import ToolResult
from agent_cli.permissions.approval import ApprovalRequest
from agent_cli.system.environment import Environment
from agent_cli.terminal import formatting
from agent_cli.tooling.tool import AnyTool
from agent_cli.tooling.toolbox import BUNDLED
from agent_cli.util.json_values import Json
from agent_cli.util.text import one_line

_MAX_TITLE_CHARS = 200
_MAX_OUTPUT_CHARS = 4000
_HUNK_HEADER = re.compile(r"^@@ .* @@\n", re.MULTILINE)
_HUNK_LINE = re.compile(r"^([ +-])(.*)\n(\\ No newline)?", re.MULTILINE)


@dataclass(kw_only=True)
class CallView:
    """One call as the editor shows it. Each method gives the update for a change of its state."""

    name: str
    arguments: Json
    tool: AnyTool | None
    """None if the assistant itself adds the tool, or there is no such tool."""
    environment: Environment
    id: str = field(default_factory=lambda: f"call-{os.urandom(6).hex()}")
    """Unique in the session, which a model's own ids need not be."""
    _diffs: list[Any] = field(default_factory=list)
    _output: str = ""

    def started(self) -> schema.ToolCallStart:
        return schema.ToolCallStart(status="in_progress", **self._description())

    def awaiting_approval(self, request: ApprovalRequest) -> schema.ToolCallUpdate:
        """The request has the arguments that will really be used, which a hook may have changed."""
        self.arguments = request.arguments
        content = self._preview_content(request.preview)
        if not self._diffs:  # The title is cut short, and the user must see all that will run.
            content.insert(0, _code_block(formatting.in_full(request.arguments)))
        description = self._description()
        if request.warning:  # Some editors show only the title.
            content.insert(0, _code_block(request.warning))
            description["title"] = f"{one_line(request.warning, 500)} {description['title']}"
        return schema.ToolCallUpdate(status="pending", content=content, **description)

    def approved(self) -> schema.ToolCallProgress:
        return schema.ToolCallProgress(tool_call_id=self.id, status="in_progress")

    def previewed(self, preview: str) -> schema.ToolCallProgress:
        return schema.ToolCallProgress(tool_call_id=self.id, content=self._preview_content(preview))

    def printed(self, text: str) -> schema.ToolCallProgress:
        self._output = (self._output + text)[-_MAX_OUTPUT_CHARS:]
        block = _code_block(formatting.output_text(self._output))
        return schema.ToolCallProgress(tool_call_id=self.id, content=[block])

    def finished(self, event: ToolResult) -> schema.ToolCallProgress:
        has_succeeded = formatting.status_text(event) == "ok"
        content = self._diffs if has_succeeded else []
        lines = [formatting.result_body(event, whole=True), *formatting.result_extras(event)]
        return schema.ToolCallProgress(
            tool_call_id=self.id,
            status="completed" if has_succeeded else "failed",
            content=content or [_code_block("\n".join(lines))],
            raw_output=event.result,
        )

    def interrupted(self) -> schema.ToolCallProgress:
        return schema.ToolCallProgress(tool_call_id=self.id, status="failed")

    def _description(self) -> Json:
        path = self._path
        return {
            "tool_call_id": self.id,
            "title": formatting.call_text(self.name, self.arguments, _MAX_TITLE_CHARS),
            "kind": self._kind,
            "locations": [schema.ToolCallLocation(path=path, line=self._line)] if path else [],
            "raw_input": self.arguments,
        }

    @property
    def _kind(self) -> schema.ToolKind:
        """Some editors approve a `read` by themselves, so only a bundled tool is called one."""
        tool = self.tool
        if tool and (tool.command or tool.runs_program):
            return "execute"
        if tool and tool.writes:
            return "edit"
        if tool and tool.source == BUNDLED and not tool.may_change:
            if tool.host:
                return "fetch"
            if tool.reads:  # One that needs no path looks through the directory.
                return "read" if tool.reads in tool.parameters.get("required", ()) else "search"
        return "other"

    @property
    def _path(self) -> str | None:
        """The file that the call really works on, with all links followed."""
        path = self.tool and self.arguments.get(self.tool.writes or self.tool.reads)
        if isinstance(path, str) and "\0" not in path:
            return os.path.realpath(self.environment.path(path))
        return None

    @property
    def _line(self) -> int | None:
        line = self.arguments.get("start_line")
        return line if isinstance(line, int) and 0 < line < 2**32 else None

    def _preview_content(self, preview: str) -> list[Any]:
        if self._kind == "edit" and self._path:
            self._diffs = _diffs(self._path, preview)
        if self._diffs:
            return list(self._diffs)
        return [_code_block(preview)] if preview else []


def _diffs(path: str, unified_diff: str) -> list[schema.FileEditToolCallContent]:
    """The old and the new text of each hunk.

    The tool's own preview is what it will really write, and is empty for a file that a rule hides.
    """
    diffs = []
    for hunk in _HUNK_HEADER.split(unified_diff)[1:]:
        old_lines = []
        new_lines = []
        for mark, text, lacks_newline in _HUNK_LINE.findall(hunk):
            line = text if lacks_newline else f"{text}\n"
            if mark != "+":
                old_lines.append(line)
            if mark != "-":
                new_lines.append(line)
        old_text = "".join(old_lines) or None  # None stands for a new file.
        new_text = "".join(new_lines)
        diffs.append(
            schema.FileEditToolCallContent(path=path, old_text=old_text, new_text=new_text)
        )
    return diffs


def _code_block(text: str) -> schema.ContentToolCallContent:
    """Editors read content as Markdown, so the fence is longer than any that the text has."""
    longest_run = max(map(len, re.findall("`+", text)), default=0)
    fence = "`" * max(3, longest_run + 1)
    block = schema.TextContentBlock(text=f"{fence}\n{text}\n{fence}")
    return schema.ContentToolCallContent(content=block)
