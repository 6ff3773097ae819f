"""Hold Ctrl-C back while a learner's state is between two complete steps."""

import _signal  # `signal` wraps it in conversions that cost more than a step of ask and tell
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from types import BuiltinFunctionType, FrameType
from typing import Any

_SIGNALS = [getattr(_signal, n) for n in ("SIGINT", "SIGTERM", "SIGALRM") if hasattr(_signal, n)]
_holder: "Uninterrupted | None" = None


class Uninterrupted:
    """Python's handlers of these signals, which may raise, run only once this is left."""

    def __enter__(self) -> None:
        global _holder
        self._handlers: dict[int, Any] = {}
        self._pending: dict[int, FrameType | None] = {}
        if _holder is None and _is_main_thread():
            for number in _SIGNALS:
                if callable(handler := _signal.getsignal(number)):
                    self._handlers[number] = handler
                    _signal.signal(number, self._receive)
            _holder = self

    def __exit__(self, *_: object) -> None:
        global _holder
        if _holder is self:
            _holder = None
            for number, handler in self._handlers.items():
                _signal.signal(number, handler)
            self._deliver()

    def _receive(self, number: int, frame: FrameType | None) -> None:
        self._pending[number] = frame
        if _holder is not self:  # so a handler that an interrupt left in place does no harm
            self._deliver()

    def _deliver(self) -> None:
        while self._pending:
            number, frame = self._pending.popitem()
            self._handlers[number](number, frame)


def is_one_call(step: Callable[[], object]) -> bool:
    """Return whether a step is a single call of machine code, within which no handler runs."""
    return isinstance(step, partial) and isinstance(step.func, BuiltinFunctionType)


@contextmanager
def interruptible() -> Iterator[None]:
    """Let signals through during slow work, such as compiling, that finds the state whole."""
    global _holder
    if _holder is None or not _is_main_thread():
        yield
        return
    holder = _holder
    try:
        _holder = None
        holder._deliver()
        yield
    finally:
        _holder = holder


def _is_main_thread() -> bool:
    return threading.get_ident() == threading.main_thread().ident
