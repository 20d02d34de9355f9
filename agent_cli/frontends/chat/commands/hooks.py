"""The command that lists the user's and the project's hooks."""

from agent_cli.config import paths
from agent_cli.frontends.chat.commands.registry import command
from agent_cli.frontends.chat.state import Chat


@command("hooks")
async def hooks(chat: Chat, _: str) -> None:
    """List the hooks that run at each event."""
    advice = f"There are no hooks. Add some in {paths.config_dir() / 'hooks.json'}, then /reload."
    chat.say(chat.assistant.describe_hooks() or advice)
