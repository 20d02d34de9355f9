"""Runs a model's script in a Monty worker, and tells the model how it ended."""

import asyncio
import builtins
import math
import re
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from _programs import find_program
from _script_functions import ScriptFunctions, counts

from agent_cli import ToolError
from agent_cli.process.watchdog import killed_if_orphaned
from agent_cli.tooling.context import current_call
from agent_cli.tooling.toolbox import require_code_extra
from agent_cli.util.text import one_line, suggest

if TYPE_CHECKING:
    from pydantic_monty import AsyncMontySession, MontyError, ResourceLimits

MAX_MEMORY_BYTES = 500_000_000
MAX_OUTPUT_CHARACTERS = 10_000_000
MAX_SUSPENSIONS = 100_000
"""Monty's count of the times that a script waits for this process. A tool call takes several."""

_MAX_FRAMES = 5
_MAX_MESSAGE_CHARACTERS = 3000
_MAX_OUTPUT_CHARACTERS_IN_AN_ERROR = 6000
_LOOP_TARGETS = re.compile(r"\bfor\b([\w\s,*()\[\]]{1,200}?)\bin\b")
_UNDEFINED_NAME = re.compile(r"NameError: name '(\w+)' is not defined")


async def run_script(code: str) -> dict[str, object]:
    """The script's `output`, and the `value` of its last expression if that is not None."""
    require_code_extra()
    from pydantic_monty import MontyError

    output = _Output()
    functions = ScriptFunctions(current_call().nested_calls)
    try:
        async with _worker() as session, output.limit:
            await session.feed_run(_prelude(code))
            value = await session.feed_run(
                code, external_lookup=functions.by_name, print_callback=output.write
            )
        await functions.finish_unawaited()
    except MontyError as error:
        raise ToolError(_describe(error, functions) + _progress(functions, output.text)) from None
    except TimeoutError:
        message = f"The script printed over {MAX_OUTPUT_CHARACTERS:,} characters, and was stopped."
        raise ToolError(message + _progress(functions, output.text)) from None
    except asyncio.CancelledError as cancellation:
        # If the time is up, the model gets the note with its error.
        cancellation.add_note(_progress(functions, output.text))
        raise
    finally:
        await functions.cancel_running()

    result: dict[str, object] = {"output": output.text}
    if value is not None:
        result["value"] = value
    if notes := functions.notes:
        result["note"] = "\n".join(notes.values())
    return result


class _Output:
    """What a script prints. Monty's own collector would not stop a loop that prints for ever."""

    def __init__(self) -> None:
        self.limit = asyncio.timeout(None)
        """A block that ends with TimeoutError once too much is printed."""
        self._pieces: list[str] = []
        self._length = 0

    @property
    def text(self) -> str:
        return "".join(self._pieces)

    def write(self, stream: str, text: str) -> None:
        if self._length > MAX_OUTPUT_CHARACTERS:
            return
        self._pieces.append(text)
        self._length += len(text)
        if self._length > MAX_OUTPUT_CHARACTERS:
            self.limit.reschedule(0)


@asynccontextmanager
async def _worker() -> "AsyncIterator[AsyncMontySession]":
    """A new worker process, which is killed when the block ends or is cancelled."""
    from pydantic_monty import AsyncMonty

    # Time is limited from outside, as for any tool.
    limits: ResourceLimits = {"max_memory": MAX_MEMORY_BYTES, "max_suspensions": MAX_SUSPENSIONS}
    async with AsyncMonty(binary_path=_worker_program(), max_processes=1) as pool:
        checkout = pool.checkout(limits=limits, os_policy={"sleep_system_max": math.inf})
        async with checkout as session:
            if session.worker_pid is None:
                raise ToolError("The interpreter did not start. Try again.")
            # A worker that is busy does not notice that this process has died.
            with killed_if_orphaned(session.worker_pid):
                yield session


def _worker_program() -> str:
    """The `monty` that was installed with the package. Monty's own search would also try PATH."""
    from importlib.metadata import distributions

    import pydantic_monty

    site_packages = str(Path(pydantic_monty.__file__).parent.parent)
    for package in distributions(name="pydantic-monty-runtime", path=[site_packages]):
        for file in package.files or []:
            program = Path(file.locate()).resolve()
            if file.name != "monty" or not program.is_file():
                continue
            # The sandbox keeps agent's own installation read-only, even inside the project.
            if program.is_relative_to(Path(sys.prefix).resolve()) or find_program(str(program)):
                return str(program)
            raise ToolError(
                f"The interpreter {program} is where commands can write, so it did not run. "
                "The user can install agent in a virtual environment instead."
            )
    raise ToolError("The interpreter is missing. The user can reinstall pydantic-monty-runtime.")


def _prelude(code: str) -> str:
    """Code that makes a global of each built-in name that the script uses as a loop variable.

    Otherwise, in `[id for id in ids]` outside a function, Monty 1.7 takes `id` for the built-in.
    """
    names = set(re.findall(r"\w+", " ".join(_LOOP_TARGETS.findall(code))))
    shadowed = sorted(name for name in names if name.islower() and hasattr(builtins, name))
    # Monty does not have all of Python's built-ins.
    return "".join(f"try: {name} = {name}\nexcept NameError: pass\n" for name in shadowed)


def _describe(error: "MontyError", functions: ScriptFunctions) -> str:
    """The error, and then the lines that led to it, innermost first."""
    from pydantic_monty import MontyRuntimeError, MontySyntaxError

    if not isinstance(error, MontyRuntimeError | MontySyntaxError):
        return f"The interpreter stopped: {error}"
    message = _without_middle(error.display("type-msg").strip(), _MAX_MESSAGE_CHARACTERS)
    if undefined := _UNDEFINED_NAME.fullmatch(message):
        message += f". {suggest(undefined[1], functions.by_name)}"
    lines = [message]
    for frame in reversed(error.traceback()[-_MAX_FRAMES:]):
        lines.append(f"  at line {frame.line}: {one_line(frame.source_line or '', 200)}")
    return "\n".join(lines)


def _progress(functions: ScriptFunctions, output: str) -> str:
    """What an unfinished script did, so that the model repeats no change without knowing it."""
    text = ""
    if functions.succeeded:
        text += f"\nCalls that succeeded: {counts(functions.succeeded)}"
    if output:
        text += f"\nOutput so far:\n{_without_middle(output, _MAX_OUTPUT_CHARACTERS_IN_AN_ERROR)}"
    return text


def _without_middle(text: str, max_characters: int) -> str:
    if len(text) <= max_characters:
        return text
    half = max_characters // 2
    return f"{text[:half]}\n[The middle was cut here.]\n{text[-half:]}"
