"""A script's command line, printed report and exit code."""
