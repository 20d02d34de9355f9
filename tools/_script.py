"""Runs a model's script in a Monty worker, and tells the model how it ended."""

import asyncio
import math
import re
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from _script_functions import ScriptFunctions, counts
from _script_source import adapt

from agent_cli import ToolError, ToolResult
from agent_cli.messages import labelled
from agent_cli.process.programs import find_program
from agent_cli.process.watchdog import killed_if_orphaned
from agent_cli.system.threads import in_thread
from agent_cli.tooling.context import current_call
from agent_cli.tooling.values import to_data
from agent_cli.util.json_values import json_size, to_json
from agent_cli.util.text import cut_middle, one_line, suggest

if TYPE_CHECKING:
    from pydantic_monty import AsyncMontySession, MontyError, ResourceLimits

MAX_MEMORY_BYTES = 500_000_000
MAX_OUTPUT_CHARACTERS = 10_000_000
MAX_SUSPENSIONS = 100_000
"""Monty's count of the times that a script waits for this process. A tool call takes several."""

_MAX_FRAMES = 5
_MAX_MESSAGE_CHARACTERS = 3000
_MAX_OUTPUT_CHARACTERS_IN_AN_ERROR = 6000
_NO_OUTCOME = "[The script printed nothing, and its last line gave no value.]"
_SCRIPT_FILE = "<python-input-1>"
"""Monty's name for the second piece of code that it is fed."""
_UNDEFINED_NAME = re.compile(r"NameError: name '(\w+)' is not defined")


async def run_script(code: str) -> ToolResult:
    """The script's `output`, and the `value` of its last expression if that is not None."""
    from pydantic_monty import MontyError

    prelude, script = await in_thread(lambda: adapt(code))
    output = _Output()
    functions = ScriptFunctions(current_call().nested_calls)
    try:
        async with _worker() as session, output.limit:
            await session.feed_run(prelude or "pass")
            value = await session.feed_run(
                script, external_lookup=functions.by_name, print_callback=output.write
            )
        await functions.finish_unawaited()
    except MontyError as error:
        message = _describe(error, code, functions)
        raise ToolError(message + _progress(functions, output.text)) from None
    except TimeoutError:
        message = f"The script printed over {MAX_OUTPUT_CHARACTERS:,} characters, and was stopped."
        raise ToolError(message + _progress(functions, output.text)) from None
    except asyncio.CancelledError as cancellation:
        # If the time is up, the model gets the note with its error.
        cancellation.add_note(_progress(functions, output.text))
        raise
    finally:
        await functions.cancel_running()

    return await in_thread(lambda: _outcome(output.text, value, list(functions.notes.values())))


def _outcome(output: str, value: object, notes: list[str]) -> ToolResult:
    if value is None:
        text = output if output.strip() else _NO_OUTCOME
        return ToolResult({"output": output}, text, notes=notes)
    if json_size(value, MAX_OUTPUT_CHARACTERS) > MAX_OUTPUT_CHARACTERS:
        raise ToolError(
            f"The script ran, but its last value has over {MAX_OUTPUT_CHARACTERS:,} characters. "
            "End with a smaller one."
        )
    data = to_data(value)
    last = labelled("value", data if isinstance(data, str) else to_json(data))
    text = "\n".join(filter(None, [output.removesuffix("\n"), last]))
    return ToolResult({"output": output, "value": data}, text, notes=notes)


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
            if program.is_relative_to(Path(sys.prefix).resolve()) or _is_safe(program):
                return str(program)
            raise ToolError(
                f"The interpreter {program} is where commands can write, so it did not run. "
                "The user can install agent in a virtual environment instead."
            )
    raise ToolError("The interpreter is missing. The user can reinstall pydantic-monty-runtime.")


def _is_safe(program: Path) -> bool:
    call = current_call()
    return bool(find_program(str(program), call.environment, call.writable))


def _describe(error: "MontyError", code: str, functions: ScriptFunctions) -> str:
    """The error, and then the lines that led to it, innermost first."""
    from pydantic_monty import MontyRuntimeError, MontySyntaxError

    if not isinstance(error, MontyRuntimeError | MontySyntaxError):
        return f"The interpreter stopped: {error}"
    message = cut_middle(error.display("type-msg").strip(), _MAX_MESSAGE_CHARACTERS)
    if undefined := _UNDEFINED_NAME.fullmatch(message):
        message += f". {suggest(undefined[1], functions.by_name)}"
    lines = [message]
    written = dict(enumerate(code.split("\n"), 1))
    numbers = [frame.line for frame in error.traceback() if frame.filename == _SCRIPT_FILE]
    for number in reversed(numbers[-_MAX_FRAMES:]):
        lines.append(f"  at line {number}: {one_line(written.get(number, ''), 200)}")
    return "\n".join(lines)


def _progress(functions: ScriptFunctions, output: str) -> str:
    """What an unfinished script did, so that the model repeats no change without knowing it."""
    text = ""
    if functions.succeeded:
        text += f"\nCalls that succeeded: {counts(functions.succeeded)}"
    if output:
        text += f"\nOutput so far:\n{cut_middle(output, _MAX_OUTPUT_CHARACTERS_IN_AN_ERROR)}"
    return text
