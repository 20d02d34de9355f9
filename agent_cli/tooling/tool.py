"""A tool, and the decorator that makes one of a function."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from inspect import getdoc
from typing import Any, Generic, ParamSpec, TypedDict, TypeVar, Unpack, overload

from agent_cli.errors import InvalidCallError
from agent_cli.events import Display
from agent_cli.messages import ToolSpec
from agent_cli.util import json_schema
from agent_cli.util.json_values import Json
from agent_cli.util.text import suggest, tool_name

P = ParamSpec("P")
R = TypeVar("R")

_USERS_SOURCES = ("/", "script", "package ", "mcp.", "openapi.", "commands.")


@dataclass(kw_only=True)
class Tool(Generic[P, R]):
    """A function that a model can call. `function` gets the arguments as keywords.

    The loop, the rules and the screen go by these fields, and never by a tool's name.
    """

    name: str
    description: str
    parameters: Json
    function: Callable[P, R]
    confirm: bool | Callable[..., bool] | None = None
    """Whether a call needs approval. If it does not say, `mutates` decides."""
    preview: Callable[..., str] | None = None
    timeout: float | None = None
    mutates: bool | None = None
    """Whether it changes things. None if it does not say."""
    reads: str = ""
    """The argument that is a path to read. The rules for reading files bind it."""
    writes: str = ""
    """The argument that is a path to write. The rules for writing files, and undo, cover it."""
    command: str = ""
    """The argument that is a shell line. A rule's pattern matches each command in it."""
    host: str = ""
    """The argument that is a URL or a host. A rule's pattern matches the host."""
    unsandboxed: str = ""
    """The argument with which a call asks to leave the sandbox."""
    network: str = ""
    """The argument with which a call asks for the network, within the sandbox."""
    runs_program: bool = False
    """Whether it runs a program through `run_command` that the sandbox must confine."""
    runs_tools: bool = False
    """Whether it calls the other tools, through `CallContext.nested_calls`."""
    forwards: bool = False
    """Whether a call stands for one of the tool in its arguments `name` and `arguments`."""
    asks_user: bool = False
    """Whether it waits for the user, which uses up none of a script's time."""
    only_user_approves: bool = False
    """Whether it takes the user's answer or a rule that names it, and not `--yes` or a hook."""
    keep_result: bool = False
    """Never clear its results to make room, because a second call would not bring them back."""
    comes_with: str = ""
    """The tool that it is switched on and off with."""
    needs_source: str = ""
    """The name of the source without which it is left out."""
    acts_as: Callable[[Json], str] | None = None
    """From a call's arguments, another tool whose `deny` and `ask` rules bind the call too."""
    target: Callable[[Json], tuple[str, list[object]]] | None = None
    """From a call's arguments, where it goes and the files that it sends. A call that has waited
    for approval fails if one of those has changed."""
    display: Display = field(default_factory=Display)
    convert: Callable[[Json], Json] | None = None
    """Validates arguments and turns them into Python values. By default the schema validates."""
    source: str = "script"
    group: str = ""
    """The part of its source that it belongs to, such as an OpenAPI tag. Empty if there is none."""
    renamed_from: str = ""
    """Its name in its source, if another tool has that name too."""
    alias: str = ""
    """Its other name, with or without its source's in front. A deny rule holds for both."""

    def __post_init__(self) -> None:
        self.name = tool_name(self.name)
        if self.mutates is None and self.writes:
            self.mutates = True
        if self.confirm is None:
            self.confirm = bool(self.mutates)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.function(*args, **kwargs)

    @property
    def may_change(self) -> bool:
        """True unless it says that it only reads."""
        return self.mutates is not False

    @property
    def is_built_in(self) -> bool:
        """Whether agent words its results, and not a plugin, a server or a program."""
        return not self.source.startswith(_USERS_SOURCES)

    @property
    def qualified_names(self) -> list[str]:
        """For a tool of an MCP server, its names in Claude Code's files."""
        kind, _, server = self.source.partition(".")
        if kind != "mcp":
            return []
        prefix = f"mcp__{re.sub(r'[^A-Za-z0-9_-]', '_', server)}__"
        own = self.renamed_from or self.name
        without_checksum = re.sub("_[0-9a-f]{8}$", "", own)
        return list(dict.fromkeys([prefix + without_checksum, prefix + own]))

    @cached_property
    def spec(self) -> ToolSpec:
        parameters = {"type": "object", "properties": {}} | self.parameters
        return ToolSpec(self.name, self.description, parameters)

    def validate(self, arguments: Json) -> Json:
        """The keywords for `function`, or a ToolError that tells the model what to fix."""
        if self.convert:
            return self.convert(arguments)
        if problems := self._check(arguments):
            raise InvalidCallError(f"Invalid arguments: {'; '.join(problems)}")
        return arguments

    @cached_property
    def _check(self) -> Callable[[Any], list[str]]:
        try:
            return json_schema.checker(self.parameters)
        except ValueError:
            # Only a remote tool's schema can be invalid here, and its server validates for itself.
            return lambda arguments: []


AnyTool = Tool[..., Any]


class _Nature(TypedDict, total=False):
    """The fields of `Tool` that the decorator passes on."""

    confirm: bool | Callable[..., bool] | None
    preview: Callable[..., str] | None
    timeout: float | None
    mutates: bool | None
    reads: str
    writes: str
    command: str
    host: str
    unsandboxed: str
    network: str
    runs_program: bool
    runs_tools: bool
    only_user_approves: bool
    keep_result: bool
    comes_with: str
    acts_as: Callable[[Json], str]
    display: Display


@overload
def tool(function: Callable[P, R], /) -> Tool[P, R]: ...
@overload
def tool(
    *,
    name: str | None = None,
    description: str | None = None,
    parameters: Json | None = None,
    **nature: Unpack[_Nature],
) -> Callable[[Callable[P, R]], Tool[P, R]]: ...
def tool(
    function: Callable[..., Any] | None = None,
    /,
    *,
    name: str | None = None,
    description: str | None = None,
    parameters: Json | None = None,
    **nature: Unpack[_Nature],
) -> Any:
    """Offer a function to the model. The function can still be called as before.

    Args:
        name: In place of the function's name.
        description: In place of the docstring.
        parameters: A JSON Schema, in place of the one made from the signature.
        confirm: Run only with the user's approval. A function decides for each call, and gets
            the same arguments as the tool.
        preview: Gets the same arguments, and returns text to show when approval is asked.
        timeout: Seconds that a call may take, in place of the `tool_timeout` setting.
        mutates: True if it changes things: a call then needs approval unless `confirm` is False,
            waits for the calls before it, and holds up those after it. False if it only reads: it
            can then run in plan mode, and needs no checkpoint. By default a call may overlap with
            others, but counts as a change for plan mode and for undo.
        reads: The argument that is a path to read. The rules for reading files bind it.
        writes: The argument that is a path to write. The rules for writing files bind it, and
            undo covers it.
        command: The argument that is a shell line, which a rule's pattern then matches.
        host: The argument that is a URL or a host, which a rule's pattern then matches.
    """

    def decorate(function: Callable[..., Any]) -> AnyTool:
        from agent_cli.tooling.signature import Signature, summary

        signature = Signature(function) if parameters is None else None
        schema = signature.schema if signature else dict(parameters or {})
        # A schema that an endpoint refuses would fail every request, so it fails here instead.
        if signature is None:
            json_schema.checker(json.loads(json.dumps(schema, allow_nan=False)))
        made = Tool(
            name=name or function.__name__,
            description=description or summary(getdoc(function) or ""),
            parameters=schema,
            convert=signature.convert if signature else None,
            function=function,
            **nature,
        )
        # A misspelt name would leave the real argument outside the rules.
        arguments = schema.get("properties", {})
        for named in filter(None, [made.reads, made.writes, made.command, made.host]):
            if named not in arguments:
                raise TypeError(
                    f"{made.name} has no argument '{named}'. {suggest(named, arguments)}"
                )
        return made

    for unknown in nature.keys() - _Nature.__optional_keys__:
        hint = suggest(unknown, ["name", "description", "parameters", *_Nature.__optional_keys__])
        raise TypeError(f"@tool has no option '{unknown}'. {hint}")
    if function is not None and not callable(function):
        raise TypeError("@tool takes its options by keyword, as in @tool(name='search')")
    return decorate if function is None else decorate(function)
