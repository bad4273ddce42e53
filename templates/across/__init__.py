"""Comparing environments. Only `specgen run` links these into a script."""
