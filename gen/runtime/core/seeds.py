"""Seeds that are derived from a case's own."""

import zlib

TRIAL_STRIDE = 1_000_003
# Keeps each batch's seed clear of those that its step derives from it.
BATCH_STRIDE = 4096
FRESH_OFFSET = 2048  # For inputs that are drawn while timing, between those of batches.
FOLLOWING_OFFSET = 6  # For inputs that are made again from changed ones.
DATA_OFFSET = 7  # For data; the next is for the inputs of its first item.
REDRAW_STRIDE = 10_007  # For other weights.


def upstream_seed(seed: int, path: str) -> int:
    return zlib.crc32(f"{seed}{path}".encode())
