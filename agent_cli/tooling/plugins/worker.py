"""Runs a plugin's code off the main event loop, which it might block."""

import asyncio
import inspect
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import cache, wraps
from typing import Any, TypeVar

from agent_cli.system.threads import SECONDS_TO_STOP, in_thread, raising
from agent_cli.tooling.context import calling, current_call_or_process

T = TypeVar("T")


def run_in_worker(
    function: Callable[..., Any], lock: "threading.RLock | None" = None
) -> Callable[..., Any]:
    """An async function that runs this one on a thread, and what it awaits on the plugins' loop."""

    @wraps(function)
    async def call_in_worker(**keywords: Any) -> Any:
        given_up = threading.Event()

        def call() -> Any:
            with lock or nullcontext():
                return None if given_up.is_set() else function(**keywords)

        try:
            value = await in_thread(call)
        finally:
            given_up.set()  # A call that ran out of time in the queue must not run later.
        if not inspect.isawaitable(value):
            return value
        context = current_call_or_process()
        main_loop = asyncio.get_running_loop()
        if ask := context.ask_user:
            context = replace(
                context, ask_user=lambda question: _await_on(main_loop, ask(question))
            )
        with calling(context):
            return await _await_on(_plugin_loop(), value)

    return call_in_worker


@cache
def _plugin_loop() -> asyncio.AbstractEventLoop:
    """The one event loop of all plugins, since a client that they share is bound to its loop."""
    loop = asyncio.new_event_loop()

    def run() -> None:
        while True:
            with suppress(SystemExit, KeyboardInterrupt):  # From a task that a plugin started.
                loop.run_forever()

    threading.Thread(target=run, daemon=True).start()
    return loop


async def _await_on(loop: asyncio.AbstractEventLoop, work: Awaitable[T]) -> T:
    """Await the work on another loop. If this is cancelled, the work gets a moment to clean up."""
    outcome: Future[Callable[[], T]] = Future()

    async def run() -> None:
        if not outcome.set_running_or_notify_cancel():  # Given up while the loop was blocked.
            if inspect.iscoroutine(work):
                work.close()
            return
        try:
            value = await work
            outcome.set_result(lambda: value)
        except BaseException as error:
            outcome.set_result(raising(error))

    running = asyncio.run_coroutine_threadsafe(run(), loop)
    try:
        return_or_raise = await asyncio.wrap_future(outcome)
        return return_or_raise()
    finally:
        had_not_started = outcome.cancel()
        if not had_not_started and not outcome.done():
            running.cancel()
            await asyncio.wait([asyncio.wrap_future(outcome)], timeout=SECONDS_TO_STOP)
