"""Calls a function in a child process, which may crash or hang."""

import contextlib
import multiprocessing
import os
import signal
import traceback
from collections.abc import Callable
from typing import TypeVar

_Result = TypeVar("_Result")


class Failed(Exception):
    """The function raised, or its process died."""


def isolated(function: Callable[[], _Result], limit_s: float) -> _Result:
    """Raises Failed or TimeoutError. What the child prints is dropped, and its own children end with it."""
    receiver, sender = multiprocessing.Pipe(duplex=False)

    def serve() -> None:
        os.setpgid(0, 0)
        for stream in (1, 2):
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
        try:
            sender.send(function())
        except Exception as error:
            sender.send(Failed("".join(traceback.format_exception_only(error)).strip()))

    child = multiprocessing.get_context("fork").Process(target=serve)
    child.start()
    sender.close()
    try:
        if not receiver.poll(limit_s):
            raise TimeoutError(f"no result in {limit_s:g} s")
        result: _Result | Failed = receiver.recv()
    except EOFError:
        child.join()
        raise Failed(f"the process ended with status {child.exitcode}") from None
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(child.pid or 0, signal.SIGKILL)
        child.join()
    if isinstance(result, Failed):
        raise result
    return result
