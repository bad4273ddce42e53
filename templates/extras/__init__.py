"""Fragments for spec keys that any check can meet."""
