"""Training steps, and what only they need."""
