"""Streams that are drawn as they are needed."""
