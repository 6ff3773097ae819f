"""Learners that pay for attributes."""

__all__: list[str] = []
