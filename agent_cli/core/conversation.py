"""A conversation that stays valid to send, whatever is added to it or interrupts it."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, TypeVar

from agent_cli.events import Usage
from agent_cli.messages import AssistantMessage, Call, Message, ToolMessage, UserMessage
from agent_cli.util.quick_dataclass import quick_dataclass

_INTERRUPTED = {"error": "The call was interrupted. It may have had its effect in part or in full."}
_CLEARED = {"cleared": "This old result was removed to make room. Ask again if needed."}
# Strict endpoints refuse a user message that follows anything but the assistant's.
_NO_ANSWER_YET = AssistantMessage.from_text("(The user wrote again before an answer was given.)")
_SUMMARY_READ = AssistantMessage.from_text("Understood.")


@quick_dataclass
class Summary:
    """Replaces the first `covers` messages when the conversation is sent."""

    text: str
    covers: int


@quick_dataclass
class Clearing:
    """Leaves out these tool results when the conversation is sent."""

    indexes: tuple[int, ...]


@quick_dataclass
class Undo:
    """Removes the last turn, or only its answer."""

    whole_turn: bool = True


@quick_dataclass
class Redo:
    """Brings back the turn that was last removed, unless the conversation has gone on since."""


@quick_dataclass
class Reopened:
    """Removes the results that said that these calls of the last reply wait, so they can run."""

    call_ids: tuple[str, ...]


@quick_dataclass
class Spent:
    """The usage of a request that left no message here: a summary's or a subagent's."""

    usage: Usage


@quick_dataclass
class Annotation:
    """The base class of what a hook saves with a turn. It is never sent to the model."""


Entry = Message | Summary | Clearing | Undo | Redo | Reopened | Spent | Annotation
AnnotationT = TypeVar("AnnotationT", bound=Annotation)


class _PlacedAnnotation(NamedTuple):
    annotation: Annotation
    position: int
    """How many messages there were when it was added."""


class _BeforeUndo(NamedTuple):
    messages: list[Message]
    summaries: list[Summary]
    annotations: list[_PlacedAnnotation]
    cleared: set[int]
    shortened_at: int


class Conversation:
    """The messages so far. It changes only through `add`, so adding its entries rebuilds it."""

    def __init__(self) -> None:
        self.on_add: Callable[[Entry], None] = lambda entry: None
        """Gets each entry once it is added, to save it."""
        self.spent = Usage()
        """All that was paid for, including turns that were undone."""
        self.shown: set[Hashable] = set()
        """Where hooks note what they have shown the model. Removing any message empties it."""
        self.all_annotations: list[Annotation] = []
        """Every annotation, including those of turns that were undone."""
        self._messages: list[Message] = []
        self._summaries: list[Summary] = []
        self._annotations: list[_PlacedAnnotation] = []
        self._cleared: set[int] = set()
        self._shortened_at = 0
        self._undone: list[_BeforeUndo] = []
        self._open_calls: dict[str, Call] = {}
        # What `context` last built, and how many of the messages that covers.
        self._context: list[Message] = []
        self._context_end = 0

    @property
    def messages(self) -> Sequence[Message]:
        """All the messages, including those that a summary replaces."""
        return self._messages

    @property
    def summary(self) -> Summary | None:
        return self._summaries[-1] if self._summaries else None

    @property
    def summarised_count(self) -> int:
        """How many messages the summary replaces."""
        return self.summary.covers if self.summary else 0

    @property
    def shortened_at(self) -> int:
        """How many messages there were at the last summary or clearing."""
        return self._shortened_at

    @property
    def turn_start(self) -> int:
        """The index of the message that begins the last turn."""
        for index in reversed(range(len(self._messages))):
            if begins_a_turn(self._messages[index]):
                return index
        return 0

    @property
    def awaits_reply(self) -> bool:
        last = self._messages[-1] if self._messages else None
        return last.paused if isinstance(last, AssistantMessage) else last is not None

    @property
    def can_redo(self) -> bool:
        return bool(self._undone)

    @property
    def waiting_calls(self) -> list[Call]:
        """The calls of the last reply that wait, or that must follow one that does."""
        waiting = set()
        for message in reversed(self._messages):
            if not isinstance(message, ToolMessage):
                calls = message.calls if isinstance(message, AssistantMessage) else ()
                return [call for call in calls if call.id in waiting]
            if message.status == "waiting":
                waiting.add(message.call_id)
        return []

    def annotations(self, kind: type[AnnotationT], since: int = 0) -> list[AnnotationT]:
        """The annotations of this kind that were added after the message at index `since`."""
        return [
            annotation
            for annotation, position in self._annotations
            if position > since and isinstance(annotation, kind)
        ]

    def as_sent(self, index: int) -> Message:
        """The message at this index, without its content if that was cleared."""
        message = self._messages[index]
        if index in self._cleared and isinstance(message, ToolMessage):
            return ToolMessage(message.call_id, value=_CLEARED, status=message.status)
        return message

    def last_seen(self, path: Path) -> str | None:
        """The digest of the file as a tool last read or wrote it, or None if none has."""
        for message in reversed(self._messages):
            if isinstance(message, ToolMessage) and str(path) in message.files_seen:
                return message.files_seen[str(path)]
        return None

    def add(self, entry: Entry) -> None:
        """Add an entry. Raises ValueError for one that would make the conversation invalid."""
        if not isinstance(entry, ToolMessage | Spent | Annotation | Reopened):
            self.close_open_calls()
        self._apply(entry)
        if isinstance(entry, Message | Summary | Clearing | Reopened):
            self._undone.clear()
        self.on_add(entry)

    def _apply(self, entry: Entry) -> None:  # noqa: C901
        match entry:
            case ToolMessage():
                self._add_result(entry)
            case AssistantMessage():
                self._add_reply(entry)
            case UserMessage():
                self._messages.append(entry)
            case Spent():
                self.spent += entry.usage
            case Summary():
                self._add_summary(entry)
            case Clearing():
                self._add_clearing(entry)
            case Undo():
                self._undo(entry)
            case Redo():
                self._redo()
            case Reopened():
                self._reopen(entry.call_ids)
            case Annotation():
                self._annotations.append(_PlacedAnnotation(entry, len(self._messages)))
                self.all_annotations.append(entry)

    def close_open_calls(self) -> None:
        """Give each call that has no result yet one that says that it was interrupted."""
        for call_id in list(self._open_calls):
            self.add(ToolMessage(call_id, value=_INTERRUPTED, status="interrupted"))

    def context(self) -> list[Message]:
        """The messages to send. Each call has its result, and the roles alternate."""
        self.close_open_calls()
        if not self._context:
            self._context_end = self.summarised_count
            if self.summary:
                self._context.append(UserMessage.from_text(self.summary.text))
        for index in range(self._context_end, len(self._messages)):
            message = self.as_sent(index)
            if not _is_empty(message):
                self._extend_context(message)
        self._context_end = len(self._messages)
        return self._context.copy()

    def snapshot(self) -> list[Message]:
        """Like `context`, but safe while calls run: it adds no result, and no filler message."""
        summary = [UserMessage.from_text(self.summary.text)] if self.summary else []
        indexes = range(self.summarised_count, len(self._messages))
        return [*summary, *map(self.as_sent, indexes)]

    def _extend_context(self, message: Message) -> None:
        context = self._context
        last = context[-1] if context else None
        if isinstance(last, AssistantMessage) and isinstance(message, AssistantMessage):
            context[-1] = replace(message, parts=last.parts + message.parts)  # `last` was paused.
            return
        is_unanswered = bool(context) and not isinstance(context[-1], AssistantMessage)
        if is_unanswered and isinstance(message, UserMessage):
            follows_summary = self.summary is not None and len(context) == 1
            context.append(_SUMMARY_READ if follows_summary else _NO_ANSWER_YET)
        context.append(message)

    def _reset_context(self) -> None:
        self._context = []
        self.shown.clear()

    def _add_reply(self, reply: AssistantMessage) -> None:
        if not self.awaits_reply:
            raise ValueError("a reply that nothing asked for")
        calls = {call.id: call for call in reply.calls}
        if len(calls) < len(reply.calls) or "" in calls:
            raise ValueError("calls without unique ids")
        self._open_calls = calls
        self.spent += reply.usage
        self._messages.append(reply)

    def _add_result(self, result: ToolMessage) -> None:
        if result.call_id not in self._open_calls:
            raise ValueError("a result that answers no open call")
        del self._open_calls[result.call_id]
        # Results arrive as their tools end, and are kept in the order of the calls.
        results = {result.call_id: result}
        last = self._messages[-1]
        while isinstance(last, ToolMessage):
            results[last.call_id] = last
            self._messages.pop()
            last = self._messages[-1]
        assert isinstance(last, AssistantMessage)
        self._messages += [results[call.id] for call in last.calls if call.id in results]

    def _add_summary(self, summary: Summary) -> None:
        if not 0 < summary.covers <= len(self._messages):
            raise ValueError("a summary of messages that are not there")
        kept = self._messages[summary.covers :]
        if kept and isinstance(kept[0], ToolMessage):
            raise ValueError("a summary that separates a call from its result")
        self._summaries.append(summary)
        self._shortened_at = len(self._messages)
        self._reset_context()

    def _add_clearing(self, clearing: Clearing) -> None:
        if not all(0 <= index < len(self._messages) for index in clearing.indexes):
            raise ValueError("a clearing of messages that are not there")
        self._cleared.update(clearing.indexes)
        self._shortened_at = len(self._messages)
        self._reset_context()

    def _undo(self, undo: Undo) -> None:
        if undo.whole_turn:
            self._undone.append(
                _BeforeUndo(
                    self._messages.copy(),
                    self._summaries,
                    self._annotations,
                    self._cleared,
                    self._shortened_at,
                )
            )
            start = self.turn_start
            del self._messages[start:]
            self._annotations = [each for each in self._annotations if each.position <= start]
        elif self._messages and isinstance(self._messages[-1], AssistantMessage):
            self._messages.pop()
            self._undone.clear()
        remaining = len(self._messages)
        self._summaries = [summary for summary in self._summaries if summary.covers <= remaining]
        self._cleared = {index for index in self._cleared if index < remaining}
        is_shortened = self._summaries or self._cleared
        self._shortened_at = min(self._shortened_at, remaining) if is_shortened else 0
        self._annotations = [
            _PlacedAnnotation(annotation, min(position, remaining))
            for annotation, position in self._annotations
        ]
        self._reset_context()

    def _redo(self) -> None:
        if not self._undone:
            raise ValueError("nothing to bring back")
        before = self._undone.pop()
        self._messages, self._summaries, self._annotations, self._cleared = before[:4]
        self._shortened_at = before.shortened_at
        self._reset_context()

    def _reopen(self, call_ids: Sequence[str]) -> None:
        calls = {call.id: call for call in self.waiting_calls if call.id in call_ids}
        if not calls or calls.keys() != set(call_ids):
            raise ValueError("calls that do not wait")
        kept = []
        while isinstance(last := self._messages[-1], ToolMessage):
            self._messages.pop()
            if last.call_id not in calls:
                kept.append(last)
        self._messages += reversed(kept)
        self._open_calls |= calls
        self._context = []


def begins_a_turn(message: Message) -> bool:
    return isinstance(message, UserMessage) and message.origin == "prompt"


def _is_empty(message: Message) -> bool:
    if not isinstance(message, AssistantMessage):
        return False
    return not (message.calls or message.text.strip() or message.paused)
