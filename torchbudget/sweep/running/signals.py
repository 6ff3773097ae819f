"""Hold Ctrl-C and SIGTERM back until the work in hand has been saved."""

import signal
import threading
from types import FrameType
from typing import Any, Self

from torchbudget.sweep.storage.directory import log


class HeldSignals:
    """While this is entered a first signal waits for ``deliver``; a second acts at once."""

    def __init__(self) -> None:
        self.pending: int | None = None
        self._handlers: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                if signal.getsignal(number) not in (signal.SIG_IGN, None):
                    self._handlers[number] = signal.signal(number, self._hold)
        return self

    def __exit__(self, *_: object) -> None:
        self._restore()
        pending, self.pending = self.pending, None
        if pending:
            signal.raise_signal(pending)

    def deliver(self) -> None:
        if self.pending:
            self.__exit__()
            self.__enter__()

    def _hold(self, number: int, _: FrameType | None) -> None:
        repeated, self.pending = self.pending, number
        if repeated:
            self.deliver()
        elif number == signal.SIGINT:
            log.warning("\nSaving, then stopping. Press Ctrl-C again to stop at once.")

    def _restore(self) -> None:
        while self._handlers:
            signal.signal(*self._handlers.popitem())
