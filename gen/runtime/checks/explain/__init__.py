"""Where a difference is made, and where a difference in time lies."""
