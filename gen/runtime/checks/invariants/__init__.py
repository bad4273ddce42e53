"""The invariants check: properties of one implementation."""
