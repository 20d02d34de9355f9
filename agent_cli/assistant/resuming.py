"""The assistant and the system prompt with which a saved conversation goes on."""

from dataclasses import replace

from agent_cli.assistant import saved_settings
from agent_cli.assistant.assistant import Assistant
from agent_cli.assistant.notices import Notices
from agent_cli.config.resolve import Overrides
from agent_cli.errors import AgentError
from agent_cli.project.system_prompt import SystemPrompt
from agent_cli.storage.records import SavedSettings

_MODEL_KEYS = ("provider", "base_url", "model", "wire")


async def assistant_for(saved: SavedSettings, present: Assistant, notices: Notices) -> Assistant:
    """The assistant with a saved conversation's settings, in place of the present one."""
    given = present.workspace.given
    base = given.overrides.keeping_guards_of(present.overrides)
    if saved.agent:
        base = replace(base, agent=None)

    async def restore(overrides: Overrides, settings: SavedSettings) -> Assistant:
        options = replace(given, overrides=overrides, reset=False)
        return await present.replaced(saved_settings.restored(options, settings), ())

    if saved.names_an_endpoint:
        try:
            return await restore(replace(base.of_profile(None), project=base.project), saved)
        except AgentError as error:  # Another model will do. Going without its guards would not.
            notice = f"{error} It goes on with the present model."
    else:
        notice = ""
    model = {key: value for key, value in present.overrides.values.items() if key in _MODEL_KEYS}
    elsewhere = replace(
        saved, provider=None, base_url=None, model=None, wire=None, from_project=False
    )
    base = replace(base, profile=present.overrides.profile).changed(**model)
    assistant = await restore(base, replace(elsewhere, profile=base.profile))
    if notice:
        notices.inform(notice)
    return assistant


def first_prompt(
    assistant: Assistant, saved: SavedSettings | None, *, replacing: bool
) -> SystemPrompt:
    """The prompt that a session begins with. `replacing` is whether it follows another."""
    prompt = assistant.new_prompt() if replacing else assistant.prompt
    if saved and (replacing or not _sets_a_prompt(assistant, saved)):
        return prompt_as_saved(prompt, saved)
    return prompt


def _sets_a_prompt(assistant: Assistant, saved: SavedSettings) -> bool:
    """Whether the options ask for another system prompt than a resumed conversation has."""
    given = assistant.workspace.given.overrides
    if given.values.keys() & {"system", "append_system"}:
        return True
    if given.agent and given.agent.reference != saved.agent:
        return True
    is_another_profile = given.profile not in (None, saved.profile)
    return is_another_profile and assistant.settings.prompt.system is not None


def prompt_as_saved(prompt: SystemPrompt, saved: SavedSettings) -> SystemPrompt:
    """The prompt with the text that the conversation began with."""
    return prompt if saved.system is None else replace(prompt, text=saved.system, facts=saved.facts)
