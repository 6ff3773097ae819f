"""One page about a sweep, finished or not."""

from torchbudget.report.sweep_page import write_report

__all__ = ["write_report"]
