"""What only some specs ask for, whatever their checks."""
