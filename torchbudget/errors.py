"""The root of the errors that a user can mend, as opposed to faults in this library."""


class UsageError(ValueError):
    """The message names the cause. The command line shows it with no traceback."""
