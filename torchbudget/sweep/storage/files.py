from torchbudget.core.files import Bundle, DamagedError, read_bundle  # noqa: F401
