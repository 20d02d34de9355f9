"""Calls plain and async functions alike from the event loop."""

import asyncio
import contextvars
import inspect
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

T = TypeVar("T")


async def in_thread(function: Callable[[], T]) -> T:
    """Unlike `asyncio.to_thread`, a call that is stuck holds up neither others nor the exit."""
    outcome: Future[Callable[[], T]] = Future()
    outcome.set_running_or_notify_cancel()

    def work() -> None:
        try:
            value = function()
            outcome.set_result(lambda: value)
        except BaseException as error:
            # Passed as a value: asyncio gives SystemExit and StopIteration a meaning of its own.
            outcome.set_result(_raising(error))

    threading.Thread(target=contextvars.copy_context().run, args=[work], daemon=True).start()
    return (await asyncio.wrap_future(outcome))()


def _raising(error: BaseException) -> Callable[[], Any]:
    def raise_again() -> None:
        raise error

    return raise_again


async def call(function: Callable[..., Any], keywords: dict[str, Any]) -> Any:
    if inspect.iscoroutinefunction(function):
        return await function(**keywords)
    value = await in_thread(lambda: function(**keywords))
    return await value if inspect.isawaitable(value) else value
