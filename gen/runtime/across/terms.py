"""What is asked of a comparison of environments. Needs no torch."""

from dataclasses import dataclass

RESTARTS = 20


@dataclass(frozen=True)
class Terms:
    restarts: int | None = None
    min_speedup: float | None = None  # For every variant, in place of a lone one's own.
    must_differ: bool = False  # Whether only the files that they load can tell them apart.
    # Commits draw from one seed with one torch, so where their inputs differ, their code does.
    shares_inputs: bool = True
    is_a_change: bool = False  # Whether the first side is the past of the last.
    is_beside_others: bool = False  # Of a side's own checks, if another launch compares the sides.
    is_new: bool = False  # Whether the spec has changed since the first one's commit.

    def most_restarts(self, is_gated: bool) -> int:
        """A gate stops as soon as it is decided, so it may go on for longer."""
        return self.restarts or RESTARTS * (2 if is_gated else 1)
