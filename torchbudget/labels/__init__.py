"""Learners that pay for labels."""

__all__: list[str] = []
