from torchbudget.sweep.replay import StoredSweep, matching  # noqa: F401
