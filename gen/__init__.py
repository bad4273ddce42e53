"""Compile YAML specs into standalone PyTorch benchmark scripts."""

__version__ = "0.1.0"
