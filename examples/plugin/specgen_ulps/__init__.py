"""A check and a backend for specgen."""
