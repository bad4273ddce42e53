"""Checks that look inside one variant at a time."""
