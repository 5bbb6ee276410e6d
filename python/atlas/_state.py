"""The state of a session that may run on more than one artifact."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np

from atlas._locks import ProcessLock
from atlas._program import Feed, Program, State

_Result = TypeVar("_Result")


class MovingState:
    """It lies in the program that ran last, and is copied when a run needs another."""

    def __init__(self, general: Program | None) -> None:
        self._general = self._holder = general
        self._is_fresh = True
        """Whether it is as before the first run, when any batch size may follow."""
        self._given: State = {}
        """What was set while there was no program to hold it."""
        self._turn = ProcessLock()

    def run(self, program: Program, action: Callable[[Program], _Result], advances: bool) -> _Result:
        """Calls `action` with the same code as `program`, and this state. A failure changes nothing."""
        with self._turn.get():
            if self._holder is None or self._holder.model is not program.model:
                program = self._copy_to(program)
            else:
                program = self._holder
            result = action(program)
            self._holder, self._given = program, {}
            self._is_fresh &= not advances
            return result

    def _copy_to(self, program: Program) -> Program:
        if program is self._general:
            program.reset_state()
        else:
            program = program.fork()  # Other sessions share it.
        if not self._is_fresh:
            state = self._holder.get_state() if self._holder else self._given
            if self._holder:  # One program may have dropped the branch in which the other draws random numbers.
                state = {name: array for name, array in state.items() if name in program.states.positions}
            program.set_state(state)
        return program

    def reset_state(self) -> None:
        with self._turn.get():
            if self._holder:
                self._holder.reset_state()
            self._is_fresh, self._given = True, {}

    def get_state(self) -> State:
        with self._turn.get():
            return self._holder.get_state() if self._holder else {name: a.copy() for name, a in self._given.items()}

    def set_state(self, state: Feed) -> None:
        with self._turn.get():
            if self._holder:
                self._holder.set_state(state)
            else:
                self._given |= {name: np.array(array) for name, array in state.items()}
            self._is_fresh &= not state
