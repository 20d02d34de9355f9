"""Commands that add files as a database, and keep a query as a tool."""

import re
import shlex

from agent_cli.errors import UsageError
from agent_cli.frontends.chat.commands.registry import command, unquoted
from agent_cli.frontends.chat.state import Chat
from agent_cli.messages import AssistantMessage, UserMessage
from agent_cli.sources import source_at
from agent_cli.sources.databases.database import DatabaseSource, query_tool_of
from agent_cli.sources.databases.sql_files import sql_file_text
from agent_cli.system import paths

_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_-]{0,63}")


@command("data", "PATH", takes_path=True)
async def data(chat: Chat, argument: str) -> None:
    """Query a spreadsheet, or a directory of them."""
    if not argument:
        raise UsageError("Write /data PATH, with a file of tables or a directory of them.")
    place = unquoted(argument.removeprefix("@"))
    source = source_at("data", place, chat.assistant.environment)
    replaces = source.name in chat.assistant.loaded.toolset.sources
    await chat.session.add_source(source)
    instead = ", in place of the one before" if replaces else ""
    chat.say(f"Added {place} as the database {source.name}{instead}.", "dim")


@command("keep", "NAME [DESCRIPTION]")
async def keep(chat: Chat, argument: str) -> None:
    """Save the last query as a tool."""
    name, _, description = argument.partition(" ")
    name = name.removesuffix(".sql")
    if not _NAME.fullmatch(name):
        raise UsageError("Write /keep NAME, with letters, digits, _ and - in the name.")
    source, sql, call_id = _last_query(chat)
    file = paths.tools_dir() / f"{name}.sql"
    if name in chat.assistant.tools or file.exists():
        raise UsageError(f"There is already a tool named {name}. Choose another name.")
    description = description.strip() or _question_before(chat, call_id) or "A saved query."
    try:
        paths.write_privately(file, sql_file_text(description, source, sql))
    except OSError as error:
        raise UsageError(f"Cannot write {file}: {error.strerror}.") from None
    chat.say(f"Saved {file}. To run it with no model:", "dim")
    chat.say(shlex.join(["agent", "tools", "run", *_flags_for(chat, source), name, "--csv"]))
    await chat.session.switch(chat.assistant.overrides, reload=True)


def _last_query(chat: Chat) -> tuple[str, str, str]:
    """The source and the SQL of the latest statement that ran with no error, and its first call.

    A later call may only have drawn it, and "Chart that" would describe nothing.
    """
    sources = chat.assistant.loaded.toolset.sources
    by_tool = {
        query_tool_of({"source": source.name}): source.name
        for source in sources.values()
        if isinstance(source, DatabaseSource)
    }
    queries = []
    for view in chat.screen.transcript.calls or []:
        call, tool = view.call, chat.assistant.tools.get(view.call.name)
        if tool and view.result and view.result.status == "ok":
            source = by_tool.get(tool.acts_as(call.arguments) if tool.acts_as else tool.name)
            if source:
                queries.append((source, str(call.arguments["sql"]), call.id))
    if not queries:
        raise UsageError("No query has run yet. Ask a question about a database first.")
    return next(query for query in queries if query[:2] == queries[-1][:2])


def _question_before(chat: Chat, call_id: str) -> str:
    question = found = ""
    for message in chat.session.conversation.messages:
        if isinstance(message, UserMessage) and message.origin == "prompt":
            question = message.own_text.partition("\n")[0]
        elif isinstance(message, AssistantMessage) and call_id in (c.id for c in message.calls):
            found = question
    return found


def _flags_for(chat: Chat, name: str) -> list[str]:
    """The flag of a source that is not in the config. A URL may hold a password."""
    for source in chat.assistant.options.sources:
        if source.name == name:
            is_path = source.kind in ("data", "sqlite")
            return [f"--{source.kind}", str(source.path(str(source.value))) if is_path else "URL"]
    return []
