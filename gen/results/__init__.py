"""Reading, comparing and reporting result files."""
