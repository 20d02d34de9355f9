"""Calls plain and async functions alike, and keeps what they do from holding up the event loop."""

import asyncio
import contextvars
import inspect
import os
import signal
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

T = TypeVar("T")
SECONDS_TO_STOP = 1
_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGALRM, signal.SIGWINCH)
_forking = threading.local()


async def in_thread(function: Callable[[], T]) -> T:
    """Run a blocking function on a new daemon thread, so that a stuck one holds nothing up."""
    return (await asyncio.wrap_future(start(function)))()


def start(function: Callable[[], T]) -> Future[Callable[[], T]]:
    """Begin it on a daemon thread. Calling the future's result returns or raises as it did."""
    outcome: Future[Callable[[], T]] = Future()
    outcome.set_running_or_notify_cancel()

    def work() -> None:
        try:
            value = function()
            outcome.set_result(lambda: value)
        except BaseException as error:
            # Passed as a value: asyncio gives SystemExit and StopIteration a meaning of its own.
            outcome.set_result(raising(error))

    threading.Thread(target=contextvars.copy_context().run, args=[work], daemon=True).start()
    return outcome


def raising(error: BaseException) -> Callable[[], Any]:
    """A function that raises this error."""

    def raise_again() -> None:
        raise error

    return raise_again


async def call(function: Callable[..., Any], keywords: dict[str, Any]) -> Any:
    if inspect.iscoroutinefunction(function):
        return await function(**keywords)
    value = await in_thread(lambda: function(**keywords))
    return await value if inspect.isawaitable(value) else value


def _hold_signals() -> None:
    """Block signals during a fork, or one meant for the child could wake the parent's loop."""
    _forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS)


def _release_signals() -> None:
    signal.pthread_sigmask(signal.SIG_SETMASK, _forking.mask)


def _drop_our_handlers() -> None:
    """In a child that a tool forks, reset our signal handlers. A host program's stay."""
    signal.set_wakeup_fd(-1)
    for number in _SIGNALS:
        owner = str(getattr(signal.getsignal(number), "__module__", ""))
        if owner.startswith(("agent_cli.", "asyncio.")):
            usual = signal.default_int_handler if number == signal.SIGINT else signal.SIG_DFL
            signal.signal(number, usual)
    _release_signals()


os.register_at_fork(
    before=_hold_signals, after_in_parent=_release_signals, after_in_child=_drop_our_handlers
)
