"""Seeds that are derived from a case's own."""

import itertools
import zlib

TRIAL_STRIDE = 1_000_003
# Keeps each batch's seed clear of those that its step derives from it.
BATCH_STRIDE = 4096
FRESH_OFFSET = 2048  # For inputs that are drawn while timing, between those of batches.
FOLLOWING_OFFSET = 6  # For inputs that are made again from changed ones.
DATA_OFFSET = 7  # For data; the next is for the inputs of its first item.
REDRAW_STRIDE = 10_007  # For other weights.
FRESH_DRAWS = itertools.count(1)


def fresh_offset() -> int:
    """One that this process has not used, as a variant may remember from check to check."""
    return FRESH_OFFSET + BATCH_STRIDE * next(FRESH_DRAWS)


def upstream_seed(seed: int, path: str) -> int:
    return zlib.crc32(f"{seed}{path}".encode())
