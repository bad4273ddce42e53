"""The timing check."""
