"""Specs as pytest tests."""
