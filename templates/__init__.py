"""The layout of a script, and the harness fragments that are inlined into it."""
