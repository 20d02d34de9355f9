"""Asks whether a project's own files may run: `agent trust`, and the chat's first question."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field

from agent_cli.errors import UsageError
from agent_cli.project import layout
from agent_cli.project.trust import Project
from agent_cli.system.environment import Environment
from agent_cli.system.terminal import discard_typed
from agent_cli.terminal.streams import Streams, emit, tell

_HANGING_INDENT = "    "


@dataclass
class _Review:
    """What the user is shown before the question."""

    summary: str = ""
    groups: list[str] = field(default_factory=list)
    """The trust groups that the summary describes."""
    problems: list[str] = field(default_factory=list)
    """Why the other groups cannot be trusted."""


def trust(environment: Environment, *, yes: bool, revoke: bool) -> int:
    """Run `agent trust`, and return the exit code."""
    project = Project(environment)
    streams = Streams()
    if revoke:
        project.revoke()
        tell(streams.out, f"{project.root} is not trusted now.")
        return 0
    if not project.parts and not project.removed_groups:
        tell(
            streams.out,
            f"There is nothing to trust: {project.root} has no config, tools, skills, agents or "
            "hooks of its own. `agent init --project` creates a project config.",
        )
        return 0
    review = _review(project, project.groups)
    if review.groups or project.removed_groups:
        tell(streams.out, review.summary, _HANGING_INDENT)
        is_new = not set(review.groups).isdisjoint(_untrusted_groups(project))
        must_ask = not yes and (is_new or bool(project.removed_groups))
        if must_ask and not _ask(streams):
            tell(streams.out, "Not trusted.")
            return 1
        _accept(project, review, was_read=must_ask)
        tell(streams.out, "Trusted, until any of it changes. `agent trust --revoke` ends that.")
    if review.problems:
        raise UsageError(" ".join(review.problems))
    return 0


def offer_trust(project: Project, streams: Streams) -> None:
    """Ask about the files that are not trusted, once for each state that they are in."""
    if streams.keyboard is None or not project.untrusted_parts or project.is_declined:
        return
    review = _review(project, _untrusted_groups(project))
    for problem in review.problems:
        tell(streams.err, problem)
    if not review.groups:
        return
    tell(streams.err, review.summary, _HANGING_INDENT)
    try:
        answer = _ask(streams)
        if answer:
            _accept(project, review, was_read=True)
        elif answer is not None:
            project.decline()
    except UsageError as error:
        tell(streams.err, str(error))


def _untrusted_groups(project: Project) -> list[str]:
    trusted = project.trusted_parts
    return [name for name, parts in project.groups.items() if not trusted.issuperset(parts)]


def _review(project: Project, groups: Iterable[str]) -> _Review:
    """Describe the groups. One that could not be loaded after trust is not offered."""
    from agent_cli.assistant.project_files import unsupported_in
    from agent_cli.project.config import read_config
    from agent_cli.project.trust_summary import summarise

    review = _Review()
    unsupported = []
    for name in groups:
        try:
            names = unsupported_in(project, name)
            if layout.CONFIG in project.groups[name]:
                read_config(project.root)
        except UsageError as error:
            review.problems.append(str(error))
        else:
            review.groups.append(name)
            unsupported += names
    review.summary = summarise(project, review.groups, unsupported) + "\n"
    return review


def _accept(project: Project, review: _Review, *, was_read: bool) -> None:
    """Trust the groups. Unless the summary was read, the next run names what is not supported."""
    from agent_cli.assistant.project_files import mark_unsupported_shown

    project.trust(review.groups)
    if was_read:
        for group in review.groups:
            mark_unsupported_shown(project, group)


def _ask(streams: Streams) -> bool | None:
    """The user's answer, or None at the end of input. What was typed earlier is discarded."""
    keyboard = streams.keyboard
    if keyboard is None:
        raise UsageError("There is no terminal to ask on. To trust all this, add --yes.")
    while True:
        discard_typed(keyboard)
        emit(streams.err, "Trust this project? y or n: ")
        typed = os.read(keyboard, 4096)
        if not typed:
            emit(streams.err, "\n")
            return None
        word = typed.strip().lower()
        if word in (b"y", b"yes", b"n", b"no"):
            return word.startswith(b"y")
