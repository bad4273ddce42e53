"""Fragments that every script holds."""
