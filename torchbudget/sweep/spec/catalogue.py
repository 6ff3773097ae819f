from torchbudget.sweep.drivers import our_learners  # noqa: F401
