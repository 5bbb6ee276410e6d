"""A lock that a child of fork finds open."""

import os
import threading


class ProcessLock:
    """The thread that held a lock in the parent does not exist in the child, so each process has its own."""

    def __init__(self) -> None:
        self._locks: dict[int, threading.Lock] = {}

    def get(self) -> threading.Lock:
        process = os.getpid()
        return self._locks.get(process) or self._locks.setdefault(process, threading.Lock())
