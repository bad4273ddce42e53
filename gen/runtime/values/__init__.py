"""Walking, copying and restoring the user's values."""
