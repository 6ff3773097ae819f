"""The one error that a sweep raises for a fault that its user can mend."""

from torchbudget.core.errors import UsageError


class SweepError(UsageError):
    """A spec, a directory or a machine that a sweep cannot use. The message names the way out."""
