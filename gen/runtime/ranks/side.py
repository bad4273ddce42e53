"""A group of ranks as a side: errands run on every rank, and their answers are made one."""

import contextlib
import math
import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from ..checks.equivalence.check import GRAVITY
from ..checks.explain.places import Place
from ..checks.stress.bounds import BoundsFinding
from ..checks.timing.stalls import Stalls
from ..core.backend import Backend
from ..core.draw import Draw
from ..core.errors import Skip
from ..core.lineup import Lineup
from ..core.prepared import Prepared, Variant
from ..core.results import Result, Status
from ..core.session import Session
from ..core.side import Answer, Remake, Side
from .cluster import RankCluster
from .departure import departure_on, place_of_weights
from .gathering import RankView, gathered
from .member import RankErrand
from .share import RankShare


def refuse_one_process() -> None:
    raise Skip("it runs on several ranks, and this needs it in one process")


def merged_result(results: list[Result]) -> Result:
    """The gravest rank's, or else that with the highest peak."""

    def weight(result: Result) -> tuple[int, Any]:
        return GRAVITY.index(result.status), result.metrics.get("peak_bytes", 0)

    found = max(results, key=weight)
    if "peak_bytes" in found.metrics:
        peaks = [result.metrics.get("peak_bytes") for result in results]
        found.metrics = {**found.metrics, "peak_bytes_by_rank": peaks}
    if found.status != Status.PASS and any(one.status != found.status for one in results):
        found.reason = f"on rank {results.index(found)}, {found.reason}"
    found.files = [path for result in results for path in result.files]
    return found


def merged_answer(answers: list[Any]) -> Any:
    match answers[0]:
        case RankView():
            return gathered(answers)
        case Result():
            return merged_result(answers)
        case BoundsFinding():
            rank = max(range(len(answers)), key=lambda rank: bool(answers[rank].fault))
            found = answers[rank]
            return found._replace(fault=f"on rank {rank}, {found.fault}") if found.fault else found
        case int(pid), Stalls() as first:
            used, queued = (sum(getattr(one, k) for _, one in answers) for k in ("used", "queued"))
            return pid, first._replace(used=used, queued=queued)
    return answers[0]


class Ranks(Side):
    is_here = is_one_process = False
    chance = "the ranks"

    def __init__(
        self,
        mesh: dict[str, int],
        split: dict[str, str] | None = None,
        output_ranks: Sequence[int] = (),
    ) -> None:
        self.mesh, self.split, self.count = mesh, split or {}, math.prod(mesh.values())
        self.output_ranks = sorted(output_ranks or range(self.count))
        self.cluster: RankCluster | None = None
        self.is_parallel = bool(split or output_ranks) or self.count == 1

    def start(self, session: Session) -> None:
        sides = [session.scenario.variants[name].side for name in session.names]
        groups = [side for side in sides if isinstance(side, Ranks)]
        if self is groups[0] and not session.flags.listing:
            cluster = RankCluster(session, max(side.count for side in groups))
            for side in groups:
                side.cluster = cluster
            self.stop = cluster.stop  # type: ignore[method-assign]

    def join(self, member: Any, local: int, device: str) -> None:
        if int(os.environ["WORLD_SIZE"]) == self.count:
            given = self.mesh, self.split, self.output_ranks, member.among, local, device
            self.share, self.is_here = RankShare(*given), True

    def prepare(self, name: str, variant: Variant, *args: Any) -> Prepared:
        if self.is_here:
            return Side.prepare(self, name, variant, *args)  # type: ignore[no-any-return]
        own: Any = dict.fromkeys(("model", "weights", "inputs", "output", "takes"))
        idle = replace(variant, call=refuse_one_process, backend=Backend, **own)
        found = Prepared(name, idle, *args)
        found.backend.name, found.trains = variant.backend.name, bool(variant.train)
        return found

    def visit(self, errand: Callable[..., Answer], lineup: Any, name: str, *args: object) -> Any:
        if self.is_here:
            return errand(lineup, name, *args)
        if not self.cluster:
            refuse_one_process()
        assert self.cluster
        prepared, supervisor = lineup.prepared(name), lineup.session.supervisor
        group = self.cluster.group(self.count, prepared.device.type)
        supervisor.enter(name)
        order = RankErrand(name, *group.outbox.pack((errand, lineup, args)), supervisor.sharing())
        before = group.collectives
        answers = group.ask(order, lambda: supervisor.enter(name))
        self.is_parallel |= group.collectives > before
        return merged_answer(answers)

    def hold(self, make: Callable[..., Answer], lineup: Any, name: str, *args: object) -> Any:
        return make(lineup, name, *args) if self.is_here else Remake(make, lineup, name, *args)

    def doubt(self) -> str:
        told = (
            "nothing is parallel: each rank does all of the work, with no split and no collective"
        )
        return "" if self.is_parallel else told

    def caveat(self, device: str) -> str:
        if device != "cpu":
            return ""
        cores = len(os.sched_getaffinity(0))
        crowded = f", and {self.count} ranks share {cores} cores" if self.count > cores else ""
        return f"it is the slowest rank's time, and tells little: gloo stands in for NCCL{crowded}"

    def departure(
        self, lineup: Lineup, name: str, draw: Draw, part: str, wrong: Any
    ) -> list[Place]:
        found = None
        with contextlib.suppress(Skip):
            backward = lineup.scenario.trains or part == "gradients"
            found = self.visit(departure_on, lineup, name, draw, backward)
        return list(filter(None, [found or place_of_weights(lineup, part, wrong())]))
