"""Whether custom operators tell torch the truth about themselves."""
