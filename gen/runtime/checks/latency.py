"""The latency check: single requests, as a server gets them."""

import itertools
import math
import random
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial

from ..core.devices import synchronize
from ..core.draw import Draw
from ..core.errors import FAILURES, Refusal, Skip, as_told
from ..core.lineup import Check, Lineup
from ..core.prepared import Prepared
from ..core.results import Result, Role, Status
from ..core.scope import Scope, evaluate
from ..script.report import format_ratio, format_seconds
from .percentiles import PERCENTILES, percentile_of, requests_needed
from .through_data import DataPass
from .timing.blocks import settle_allocator
from .timing.ratio_rules import CrowdWatch, RatioRules
from .timing.ratios import Speedup
from .timing.stopwatch import stopwatch_for

USUAL_REQUESTS = 400  # Enough for p99.
# Items in one turn. A server holds one variant, whose weights and threads are then warm.
TURN = 10
MOST_WITHOUT_LENGTH = 2000  # Requests by default, from data that may be endless.
MOST_SAMPLES = 2000  # In the result file.


def seconds_of_call(prepared: Prepared) -> float:
    stopwatch = stopwatch_for(prepared.device)
    return prepared.share.timed(lambda: stopwatch(prepared.call, prepared.args, 1))


@dataclass
class Server:
    """What one variant has served."""

    times: list[float] = field(default_factory=list)
    items: set[int | None] = field(default_factory=set)
    recompiles: int = 0
    requests: int = 0
    failure: Exception | None = None  # Of the last request.

    def add(self, turn: "Server") -> None:
        self.times += turn.times
        self.recompiles += turn.recompiles
        self.requests = turn.requests

    def serve(self, prepared: Prepared, draw: Draw, is_timed: bool) -> None:
        """A request that compiles is made again."""
        graphs = prepared.backend.graphs
        prepared.feed(draw)
        self.requests += 1
        with prepared.entered(is_repeat=self.requests > TURN):
            if not is_timed:
                prepared.run("forward", prepared.call, *prepared.args)
                return
            synchronize(prepared.device)
            took = seconds_of_call(prepared)
        if prepared.backend.graphs != graphs:
            self.recompiles += 1
            prepared.feed(draw)
            with prepared.entered(), prepared.steady():
                took = seconds_of_call(prepared)
        self.times.append(took)


def serve_turn(lineup: Lineup, name: str, draws: list[Draw], untimed: int, done: int) -> Server:
    """In one errand, as a side that has waited for another starts cold."""
    server = Server(requests=done)
    if not done:
        settle_allocator()
    try:
        for index, draw in enumerate(draws):
            server.serve(lineup.prepared(name), draw, index >= untimed)
    except FAILURES as error:
        server.requests, server.failure = done + index, as_told(error)
    return server


def format_interval(seconds: float, low: float, high: float) -> str:
    """With the ends in the value's unit."""
    number, unit = format_seconds(seconds).split()
    scale = 10 ** round(math.log10(float(number) / seconds))
    ends = (f"{float(f'{end * scale:.3g}'):g}" for end in (low, high))  # 1140, not 1.14e+03.
    return f"{number} {unit} [{', '.join(ends)}]"


@dataclass
class Latency(Check):
    name, needs = "latency", [Role.PROOF]
    crosses = only_times = True
    requests: int | None = None

    def measure(self, walk: DataPass, rules: RatioRules) -> dict[str, Server]:
        lineup, count = walk.lineup, None
        with walk.guarding(*lineup.names):
            if lineup.scenario.trains:
                raise Skip("a training step is no request")
            count = evaluate(self.requests, lineup.case.scope(lineup.baseline))
            if (count := lineup.session.flags.repeats or count) is not None and count < 1:
                raise Refusal(f"requests must be at least 1, not {count}")
        walk.start(compared=False)
        servers = {name: Server() for name in walk.names}
        data = lineup.scenario.data
        most = count or (MOST_WITHOUT_LENGTH if data and not data.has_length else None)
        draws = ((walk.item, draw) for draw in walk.draws(count or USUAL_REQUESTS, most))
        earlier, shuffler = list[tuple[int | None, Draw]](), random.Random()
        while turn := list(itertools.islice(draws, TURN)):
            for name in shuffler.sample(walk.names, len(walk.names)):
                with walk.guarding(name):
                    own, (items, given) = servers[name], zip(*(earlier or turn), *turn, strict=True)
                    fresh = list(map(rules.inputs_like, given))
                    found = lineup.visit(
                        name, serve_turn, fresh, len(earlier or turn), own.requests
                    )
                    if found.failure:
                        walk.item = items[found.requests - own.requests]
                        raise found.failure
                    own.add(found)
                    own.items.update(items)
            earlier, walk.item = turn[-1:], None
        return servers

    def fill(
        self,
        lineup: Lineup,
        servers: dict[str, Server],
        rules: RatioRules,
        is_busy: bool,
        result: Result,
    ) -> None:
        own, first = servers[result.variant], servers.get(lineup.baseline)
        rules.compare_again(result.variant)
        ordered, doubt = sorted(own.times), rules.objection(result.variant, is_busy)
        found: Scope = {"requests": len(ordered), "recompiles": own.recompiles}
        told, ratios, lacking = [], [], []
        for key, share in PERCENTILES.items():
            if len(ordered) < requests_needed(share):
                lacking.append(f"{key} needs {requests_needed(share)} requests")
                continue
            values = percentile_of(ordered, share)
            found.update(zip((key, f"{key}_low", f"{key}_high"), values, strict=True))
            told.append(f"{key} {format_interval(*values)}")
            if first and first is not own and not doubt:
                found[f"{key}_ratio"] = values[0] / percentile_of(sorted(first.times), share)[0]
                found["checked"] = rules.is_checked(result.variant)
                ratios.append(format_ratio(found[f"{key}_ratio"]))
        told += [f"{' / '.join(ratios)} of the baseline's"] if ratios else []
        if first and ratios:
            speedup = Speedup.of(first.times, own.times, 1)
            found |= speedup.metrics("request_speedup") | {"verdict": speedup.verdict}
            told.append(f"{speedup} {speedup.verdict}")
        told += ["unchecked"] if found.get("checked") is False else []
        told += [f"{own.recompiles} compiled again, untimed"] if own.recompiles else []
        result.metrics, result.summary = found | ({"busy": True} if is_busy else {}), ", ".join(
            told
        )
        result.samples = [float(f"{t:.5g}") for t in own.times[:: 1 + len(ordered) // MOST_SAMPLES]]
        result.reason = f"{', '.join(lacking)}, and there were {len(ordered)}" if lacking else None
        result.covered.trials = len(ordered)
        result.covered.items = len(own.items) if lineup.scenario.data else 0
        if len(own.items) == MOST_WITHOUT_LENGTH and not (
            self.requests or lineup.session.flags.repeats
        ):
            told = [
                "the data has no length, so these are its first items; `requests` sets how many"
            ]
            result.details += told
        rules.describe(result.variant, result)
        if doubt and first is not own:
            result.mark(*doubt)
        elif len(lacking) == len(PERCENTILES):
            result.status = Status.INCONCLUSIVE

    def run(self, lineup: Lineup) -> Iterator[Result]:
        rules = RatioRules.for_calls(lineup, [] if lineup.scenario.trains else lineup.names)
        walk, crowd = DataPass(lineup, self), CrowdWatch(lineup, lineup.names)
        servers = {k: one for k, one in self.measure(walk, rules).items() if k not in walk.lost}
        fill = partial(self.fill, lineup, servers, rules, crowd.is_busy())
        for name in lineup.names:
            yield walk.lost.get(name) or lineup.attempt(name, self, self.name, fill)
