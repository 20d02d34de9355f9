"""The `agent` command."""

import os
import signal
import sys
from collections.abc import Sequence
from contextlib import nullcontext
from importlib import import_module
from typing import Annotated

import typer

from agent_cli import __version__
from agent_cli.cli import completions
from agent_cli.cli.command import Command, with_flag_groups
from agent_cli.errors import AgentError, UsageError

_ROOT_OPTIONS = ("-h", "--help", "--version", "--install-completion", "--show-completion")

# Each command's module in this package, and its function or Typer app there.
_COMMANDS = {
    "chat": "chat.chat",
    "ask": "ask.ask",
    "init": "setup.init",
    "config": "setup.config",
    "doctor": "setup.doctor",
    "models": "models.models",
    "trust": "project.trust",
    "undo": "project.undo",
    "approvals": "approvals.app",
    "usage": "usage.usage",
    "eval": "evals.evaluate",
    "agents": "agents.app",
    "serve": "serve.app",
    "tools": "tools.app",
    "conversations": "conversations.app",
    "mcp": "mcp.app",
    "local": "local.app",
}


def _app(arguments: Sequence[str] = ()) -> typer.Typer:
    """The app, with only the command that the arguments name: Typer is slow to build them all."""
    is_named = bool(arguments) and arguments[0] in _COMMANDS
    app = typer.Typer(
        add_completion=not is_named,
        help="Chat with a model that calls your own tools, through any OpenAI-compatible endpoint.",
        epilog="`agent` alone starts a chat. `agent COMMAND --help` lists a command's flags.",
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
    )
    app.callback(invoke_without_command=True)(_root)
    for name in arguments[:1] if is_named else _COMMANDS:
        module, attribute = _COMMANDS[name].split(".")
        command = getattr(import_module(f"agent_cli.cli.{module}"), attribute)
        if isinstance(command, typer.Typer):
            for subcommand in command.registered_commands:
                subcommand.cls = Command
            app.add_typer(command, name=name)
        else:
            app.command(name, cls=Command)(with_flag_groups(command))
    return app


def _root(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    if version:
        print(f"agent {__version__}")
        raise typer.Exit
    if not context.invoked_subcommand:
        print(context.get_help(), file=sys.stderr)
        raise typer.Exit(2)


def run() -> int:
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]
    in_bash = os.getenv("_AGENT_COMPLETE") == "complete_bash"
    try:
        with completions.bash_words_rejoined() if in_bash else nullcontext():
            arguments = _with_default_command(sys.argv[1:])
            _app(arguments)(arguments, prog_name="agent")
    except SystemExit as ending:
        # Typer turns a closed pipe into exit code 1.
        if isinstance(ending.__context__, BrokenPipeError):
            return 128 + signal.SIGPIPE
        return int(ending.code or 0)
    except Exception as error:
        from agent_cli.terminal.streams import describe_unexpected, tell

        if isinstance(error, AgentError):
            tell(sys.stderr, f"agent: {error}")
            return error.exit_code
        tell(sys.stderr, f"agent: {describe_unexpected(error)}")
        return 1
    return 0


def _with_default_command(arguments: list[str]) -> list[str]:
    """On a terminal, `agent` and `agent --model X` start the chat."""
    first = arguments[0] if arguments else "-"
    if " " in first and not first.startswith("-"):
        raise UsageError('To ask a question, write agent ask "...". For a chat, run agent alone.')
    if first == "help":
        return [*arguments[1:], "--help"]
    if not first.startswith("-") or first in _ROOT_OPTIONS or "_AGENT_COMPLETE" in os.environ:
        return arguments
    if os.isatty(0) and os.isatty(1):
        return ["chat", *arguments]
    if arguments:
        raise UsageError('Name a command before the flags, as in agent ask --no-tools "...".')
    return arguments
