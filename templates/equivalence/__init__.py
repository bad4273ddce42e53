"""The equivalence check."""
