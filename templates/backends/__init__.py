"""One fragment for each way to run a variant."""
