"""Triton kernels: counting their launches, and running them where there is no GPU."""
