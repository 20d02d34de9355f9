"""Tells the model, in front of the user's next message, what has changed since its last request."""

from collections.abc import Iterable
from dataclasses import replace

from agent_cli.assistant.assistant import Assistant
from agent_cli.messages import TextPart, UserMessage
from agent_cli.process.jobs import Jobs
from agent_cli.project.system_prompt import SystemPrompt
from agent_cli.storage.journal import Journal
from agent_cli.storage.records import FilesChanged

_ONE_TIME_TOPICS = ("", "jobs")  # Those of undone files, and of jobs that have ended.


class ModelNotices:
    def __init__(self, journal: Journal, jobs: Jobs) -> None:
        self._journal = journal
        self._jobs = jobs
        self._unsent: list[TextPart] = []
        self._must_name_running_jobs = False

    def taken_back(self, notices: Iterable[TextPart]) -> None:
        """Their turn is gone. Those of a state, such as the date, are made anew."""
        self._unsent[:0] = [each for each in notices if each.topic in _ONE_TIME_TOPICS]
        self._must_name_running_jobs = True  # The calls that started them may be gone.

    def put_back(self, notices: Iterable[TextPart]) -> None:
        """The turn that these went with is back."""
        sent = list(notices)
        self._unsent = [each for each in self._unsent if each not in sent]

    def added_to(
        self, message: UserMessage, assistant: Assistant, prompt: SystemPrompt
    ) -> UserMessage:
        notices, self._unsent = self._unsent, []
        if undone := self._describe_undone_files(assistant):
            notices.append(_notice(undone, ""))
        notices += [_notice(ending, "jobs") for ending in self._jobs.take_endings()]
        if self._must_name_running_jobs:
            self._must_name_running_jobs = False
            running = [job for job in self._jobs if job.is_running]
            notices += [_notice(job.describe_running(), "running jobs") for job in running]
        notices += prompt.notices(assistant.surroundings(), self._journal.conversation.messages)
        return replace(message, parts=(*notices, *message.parts))

    def _describe_undone_files(self, assistant: Assistant) -> str:
        journal = self._journal
        workspace = assistant.workspace
        annotations = journal.conversation.all_annotations
        ids = [each.checkpoint for each in annotations if isinstance(each, FilesChanged)]
        # A turn that was killed has a checkpoint under the conversation's id, but no annotation.
        if not (journal.id or ids) or not workspace.has_checkpoints:
            return ""
        return assistant.checkpoints.take_notice(journal.id or workspace.scratch.name, ids)


def _notice(text: str, topic: str) -> TextPart:
    return TextPart(f"({text})", commentary=True, topic=topic)
