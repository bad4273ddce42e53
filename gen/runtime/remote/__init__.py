"""What sides in other processes have in common."""
