"""Engines advance many runs over a block of steps. Each has one signature on every backend."""
