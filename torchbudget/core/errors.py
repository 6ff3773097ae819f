"""The root of the errors that a user can mend, as opposed to faults in this library."""

import inspect
import warnings


class UsageError(ValueError):
    """The message names the cause. The command line shows it with no traceback."""


class SettingError(UsageError):
    """A parameter value that a learner refuses. The parts let a spec name its own place."""

    def __init__(self, name: str, value: object, reason: str) -> None:
        super().__init__(f"{name} = {value!r}: {reason}")
        self.name, self.value, self.reason = name, value, reason


def warn(message: str) -> None:
    """Warn, at the line of the caller's own code."""
    level, frame = 1, inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "").startswith("torchbudget."):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, stacklevel=level)
