"""``python -m torchbudget`` is the ``torchbudget`` command."""

from torchbudget.cli import main

if __name__ == "__main__":
    main()
