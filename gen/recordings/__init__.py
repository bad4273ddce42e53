"""Recordings as files: checking one, and writing one. Needs no torch."""
