"""A scenario, its cases and its prepared variants."""
