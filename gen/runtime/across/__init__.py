"""Comparing environments, which only `specgen run` does."""
