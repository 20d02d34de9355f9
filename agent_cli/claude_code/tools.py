"""Our tools under the names and fields that Claude Code's hooks, rules and agents use."""

from pathlib import Path

from agent_cli.messages import labelled
from agent_cli.system.environment import Environment
from agent_cli.tooling.tool import AnyTool
from agent_cli.util.json_values import Json

CLAUDE_NAMES = {
    "run_shell": ("Bash",),
    "read_file": ("Read",),
    "write_file": ("Write",),
    "edit_file": ("Edit", "MultiEdit"),
    "list_files": ("Glob", "LS"),
    "search_files": ("Grep",),
    "fetch_page": ("WebFetch",),
    "search_web": ("WebSearch",),
    "stop_job": ("TaskStop", "KillShell"),
    "spawn_subagent": ("Agent", "Task"),
    "read_skill": ("Skill",),
}
"""For each of our tools, its name in Claude Code and then the older ones."""
OUR_NAMES = {theirs: ours for ours, names in CLAUDE_NAMES.items() for theirs in names}

# The arguments that have another name there.
_FIELDS = {
    "run_shell": {"background": "run_in_background", "unsandboxed": "dangerouslyDisableSandbox"},
    "read_file": {"path": "file_path", "start_line": "offset", "line_count": "limit"},
    "write_file": {"path": "file_path"},
    "edit_file": {"path": "file_path", "old_text": "old_string", "new_text": "new_string"},
    "list_files": {"glob": "pattern"},
    "search_files": {"context": "-C"},
    "spawn_subagent": {"task": "prompt", "agent": "subagent_type"},
    "read_skill": {"name": "skill"},
}
_MILLISECONDS_PER_SECOND = 1000


def names_of(tool: AnyTool) -> list[str]:
    """Every name that a matcher or a rule may use for the tool. The first is Claude Code's."""
    claudes = tool.qualified_names or CLAUDE_NAMES.get(tool.name, ())
    return list(dict.fromkeys([*claudes, tool.name, tool.renamed_from or tool.name]))


def our_argument(tool_name: str, field: str) -> str:
    """Our name for a field of a tool's input."""
    fields = _FIELDS.get(tool_name, {})
    return next((ours for ours, theirs in fields.items() if theirs == field), field)


def to_claude_input(tool: AnyTool, arguments: Json, environment: Environment) -> Json:
    """A call's arguments as a hook expects them, with a real absolute path."""
    if tool.name not in CLAUDE_NAMES or tool.qualified_names:
        return arguments
    arguments = dict(arguments)
    path = arguments.get("path")
    if isinstance(path, str | Path) and "\0" not in str(path):
        arguments["path"] = str(environment.real_path(path))
    if tool.name == "run_shell" and isinstance(arguments.get("timeout"), int | float):
        arguments["timeout"] = round(arguments["timeout"] * _MILLISECONDS_PER_SECOND)
    fields = _FIELDS.get(tool.name, {})
    renamed = {fields[name]: value for name, value in arguments.items() if name in fields}
    return {name: value for name, value in arguments.items() if name not in fields} | renamed


def from_claude_input(tool: AnyTool, tool_input: Json) -> Json:
    """The arguments for an input that a hook has changed. Fields that we lack are dropped."""
    if tool.name not in CLAUDE_NAMES or tool.qualified_names:
        return tool_input
    known = tool.parameters.get("properties", {})
    renamed = {our_argument(tool.name, name): value for name, value in tool_input.items()}
    arguments = {name: value for name, value in renamed.items() if name in known}
    if tool.name == "run_shell" and isinstance(arguments.get("timeout"), int | float):
        arguments["timeout"] /= _MILLISECONDS_PER_SECOND
    return arguments


def to_claude_response(tool_input: Json, result: object) -> object:
    """A call's result as a hook expects it. That of a file tool is an object with the path."""
    if "file_path" not in tool_input:
        return result
    fields = result if isinstance(result, dict) else {"message": result}
    return {"filePath": tool_input["file_path"], "success": True, **fields}


def from_claude_response(tool: AnyTool, output: object, original: object) -> tuple[object, str]:
    """The value, and the model's text if that is not its JSON, for a result that a hook gives."""
    if isinstance(output, str):
        return output, output
    if not (tool.command and isinstance(output, dict) and output.keys() & {"stdout", "stderr"}):
        return output, ""
    streams = {name: str(output.get(name) or "") for name in ("stdout", "stderr")}
    exit_code = original.get("exit_code", 0) if isinstance(original, dict) else 0
    errors = labelled("stderr", streams["stderr"]) if streams["stderr"] else ""
    lines = [streams["stdout"].removesuffix("\n"), errors, labelled("exit_code", str(exit_code))]
    return {"exit_code": exit_code, **streams}, "\n".join(filter(None, lines))
