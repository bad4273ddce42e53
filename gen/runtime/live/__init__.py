"""Scenarios that are not run as a script: from its text, or from live functions and modules."""
