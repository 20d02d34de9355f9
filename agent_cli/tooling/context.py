"""What a running tool can know of the run that called it, and what it is allowed."""

from collections.abc import Awaitable, Callable, Collection, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import field
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn, Protocol

from agent_cli.errors import ToolError
from agent_cli.events import Event, Usage
from agent_cli.process.jobs import Jobs
from agent_cli.system.environment import Environment
from agent_cli.tooling.source import Source
from agent_cli.util.quick_dataclass import quick_dataclass

if TYPE_CHECKING:
    from agent_cli.llm.embeddings import Embedder


class Confine(Protocol):
    """Gives the command line to run in place of this one. It is valid inside the `with` block."""

    def __call__(
        self, argv: list[str], *, background: bool = False
    ) -> AbstractContextManager[list[str]]: ...


def _refuse_to_run(argv: list[str], *, background: bool = False) -> NoReturn:
    raise ToolError("No permission check has allowed this call to run a program.")


def _unconfined(argv: list[str], *, background: bool = False) -> AbstractContextManager[list[str]]:
    return nullcontext(argv)


@quick_dataclass(kw_only=True)
class Restrictions:
    """What the permission check allows one call. The defaults allow nothing."""

    may_read: Callable[[Path], bool] = lambda path: False
    """Says whether the rules let this real path be read."""
    may_write: Callable[[Path], bool] = lambda path: False
    may_reach: Callable[[str], bool] = lambda url: False
    """Says whether the rules let a redirect to this URL be followed."""
    real_paths: Mapping[str, Path] = field(default_factory=dict)
    """Where each path among the arguments led when it was checked."""
    confine: Confine = _refuse_to_run
    """Entering it blocks, because the sandbox looks through the project's files."""
    explain_failure: Callable[[str], str | None] | None = None
    """Set if programs run in the sandbox. It says from a command's output how that made it fail."""


UNRESTRICTED = Restrictions(
    may_read=lambda path: True,
    may_write=lambda path: True,
    may_reach=lambda url: True,
    confine=_unconfined,
)
"""For what users do themselves, such as `!COMMAND` in the chat."""


@quick_dataclass
class SeenFiles:
    """Which content of each file the model last saw, so that a write can notice later changes."""

    earlier: Callable[[Path], str | None] = lambda path: None
    """Gives the digest that the conversation's latest read or write of this real path recorded."""
    recorded: dict[str, str] = field(default_factory=dict)
    """What this call has recorded. It is saved with the call's result."""

    def record(self, path: Path, digest: str) -> None:
        self.recorded[str(path)] = digest


class NestedCalls(Protocol):
    """Lets a running tool call other tools. Each call passes the same hooks as the model's own."""

    @property
    def names(self) -> Collection[str]:
        """The tools that can be called."""

    async def call(self, name: str, arguments: str) -> Any:
        """The whole result as data, for arguments in JSON. Raises ToolError or DeniedError."""


class ShowProgress(Protocol):
    def __call__(self, label: str, done: int, total: int | None = None, unit: str = "") -> None: ...


def _show_nothing(label: str, done: int, total: int | None = None, unit: str = "") -> None:
    pass


class _NoNestedCalls:
    names: Collection[str] = ()

    async def call(self, name: str, arguments: str) -> NoReturn:
        raise ToolError("Other tools can be called only within a conversation.")


@quick_dataclass(kw_only=True)
class CallContext:
    environment: Environment
    restrictions: Restrictions = field(default_factory=Restrictions)
    directories: tuple[Path, ...] = ()
    """Where the file tools may work, besides the working directory."""
    writable: tuple[Path, ...] = ()
    """Where commands can write. No helper program is taken from there."""
    saved_results: Path | None = None
    """Where long results are kept whole. It may not exist yet. The file tools may read it."""
    saved_files: Path | None = None
    """Where the files that tools return are saved, if not in the data directory's `files`."""
    result_bytes: int = 100_000
    """How much of a result its reader can take. A tool that pages sizes its page by this."""
    seen_files: SeenFiles = field(default_factory=SeenFiles)
    show_output: Callable[[str], None] = lambda text: None
    """Shows the user some text while the call runs. Safe on any thread."""
    show_progress: ShowProgress = _show_nothing
    """Shows how far long work has come. Safe on any thread."""
    report_nested: Callable[[Event], None] = lambda event: None
    """Passes on an event of the subagent or the script that this call runs."""
    spend: Callable[[str, Usage], None] = lambda model, usage: None
    """Counts a request that the tool made to this model. It may be called after the turn."""
    check_budget: Callable[[], None] = lambda: None
    """Raises AgentError if no more may be spent."""
    embedder: "Embedder | None" = None
    """Gives vectors for search by meaning. None without an `embedding_model`."""
    sources: Mapping[str, Source] = field(default_factory=dict)
    """The open sources, by name."""
    jobs: Jobs | None = None
    """The commands that run in the background. None where nothing outlives the call."""
    ask_user: Callable[[str], Awaitable[str]] | None = None
    """Asks a question, and gives the line that was typed. None if nobody is there."""
    nested_calls: NestedCalls = field(default_factory=_NoNestedCalls)
    """Only a tool that `runs_tools` gets any here."""


# A plugin's signature is the user's own, so the context cannot be one of its arguments.
_current: ContextVar[CallContext | None] = ContextVar("current_call", default=None)


@contextmanager
def calling(context: CallContext) -> Iterator[None]:
    """Make this the context of the code in the block, and of the tasks that it starts."""
    token = _current.set(context)
    try:
        yield
    finally:
        _current.reset(token)


def current_call() -> CallContext:
    """The context of the running call. Outside a call this raises, so no guard is skipped."""
    context = _current.get()
    if context is None:
        raise ToolError("This tool runs only through an agent, which applies the user's rules.")
    return context


def current_call_or_process() -> CallContext:
    """For the public functions, which also work in a plugin that is called as a plain function."""
    context = _current.get()
    return context or CallContext(environment=Environment.of_process(), restrictions=UNRESTRICTED)


def working_directory() -> Path:
    """The directory that the agent which called this tool works in.

    Use it in place of `Path.cwd()`, because one process can serve several projects.
    """
    return current_call_or_process().environment.cwd
