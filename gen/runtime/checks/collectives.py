"""The collectives check: how often ranks communicate, and how much. That holds on any machine."""

import collections
from dataclasses import dataclass

from ..core.lineup import Lineup
from ..core.prepared import Work
from ..core.results import Result
from ..ranks.collectives import COLLECTIVE_LISTENERS, COLLECTIVES
from ..ranks.ledger import Entered
from ..script.report import format_bytes
from ..values.futures import wait_for_futures
from .per_variant import PhaseCheck


@dataclass
class Collectives(PhaseCheck):
    name, crosses = "collectives", True

    def look_at(self, lineup: Lineup, result: Result, work: Work) -> None:
        work.call(*work.arguments())  # DDP settles its buckets in its second step.
        prepared = lineup.prepared(result.variant)
        if prepared.trains:  # There, each forward finds the weights as a backward leaves them.
            prepared.share.settle(prepared)
        args, own = work.arguments(), list[Entered]()
        COLLECTIVE_LISTENERS.append(own.append)
        try:
            wait_for_futures(work.call(*args))
        finally:
            COLLECTIVE_LISTENERS.remove(own.append)
        calls, sizes = collections.Counter[str](), collections.Counter[str]()
        for entered in prepared.share.among(own):
            calls |= collections.Counter(call.kind for call in entered)
            sizes |= {k: sum(call.size for call in entered if call.kind == k) for k in calls}
        result.metrics = {
            "calls": {kind: calls[kind] for kind in COLLECTIVES},
            "bytes": {kind: sizes[kind] for kind in COLLECTIVES},
        }
        kinds = (f"{count} {kind} of {format_bytes(sizes[kind])}" for kind, count in calls.items())
        result.summary = ", ".join(kinds) or "none"
