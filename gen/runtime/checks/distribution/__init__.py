"""The distribution check, for work that draws random numbers."""
