"""Searching for an input on which a variant and the baseline disagree."""
