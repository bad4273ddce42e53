"""The timing logic, on a clock that only the work moves."""

import itertools
import math
import random
import statistics

import pytest

from specgen.runtime.checks.timing.estimates import Estimate, t_quantile
from specgen.runtime.checks.timing.ratios import SURE, Speedup
from specgen.runtime.checks.timing.schedule import Schedule, Series
from specgen.runtime.script.summary import SweepSummary


class Machine:
    def __init__(self, seed=0, noise=0.0, drift=0.0, bias=0.0):
        self.now, self.random = 0.0, random.Random(seed)
        self.noise, self.drift, self.bias = noise, drift, bias
        self.last, self.switched = None, 0.0

    def measure(self, *workers, budget=1.0, repeats=None, **wishes):
        series = [first := Series(workers[0])]
        series += [Series(worker, baseline=first, **wishes) for worker in workers[1:]]
        Schedule(series, budget, lambda: self.now, self.random).measure(repeats)
        return series


class Worker:
    is_alone = True

    def __init__(self, machine, seconds, cold=0.0, warming=0.0):
        """It is twice as slow for `cold` seconds after another ran."""
        self.machine, self.seconds, self.cold, self.warming = (machine, seconds, cold, warming)
        self.placement, self.ran = 1.0, 0.0

    def run(self, calls):
        machine = self.machine
        if machine.last is not self:
            machine.last, machine.switched = self, machine.now
        took = calls * self.seconds * self.placement * (1 + machine.drift * machine.now)
        took *= math.exp(machine.random.gauss(0, machine.noise))
        took *= 1 + 3 * max(0, 1 - self.ran / self.warming) if self.warming else 1
        took += min(took, max(0, machine.switched + self.cold - machine.now) / 2)
        machine.now += took
        self.ran += took
        return took

    def rebuild(self):
        self.placement = math.exp(self.machine.random.gauss(0, self.machine.bias))


def speedup(baseline, variant):
    return variant.speedup()


def test_a_ratio_survives_a_machine_that_slows_down():
    machine = Machine(noise=0.02, drift=0.5)
    found = speedup(*machine.measure(Worker(machine, 200e-6), Worker(machine, 100e-6)))
    assert found.value == pytest.approx(2, rel=0.005)
    assert machine.now < 2.1


@pytest.mark.slow
def test_intervals_cover_the_truth_despite_placement_bias():
    covered = false_calls = 0
    for seed in range(200):
        machine = Machine(seed, noise=0.03, bias=0.01)
        found = speedup(*machine.measure(Worker(machine, 1e-4), Worker(machine, 1e-4), budget=0.1))
        low, high = found.interval(0.95)
        covered += low <= 1 <= high
        false_calls += found.verdict in ("faster", "slower")
    assert 180 <= covered <= 198 and false_calls <= 2


class Moody(Worker):
    """Its time follows a state of the machine that lasts some lives."""

    mood = 0

    def rebuild(self):
        self.mood = 0.4 * self.mood + self.machine.random.gauss(0, 0.1)
        self.placement = math.exp(self.mood)


def test_the_interval_allows_for_a_state_that_lives_share():
    covered = 0
    for seed in range(100):
        machine = Machine(seed)
        series = machine.measure(Worker(machine, 4e-3), Moody(machine, 4e-3), unlikeness=1)
        low, high = speedup(*series).interval()
        covered += low <= 1 <= high
    assert covered >= 85


def test_warm_up_lasts_until_times_settle():
    machine = Machine()
    (one,) = machine.measure(Worker(machine, 1e-4, warming=0.3))
    assert max(one.samples) == pytest.approx(1e-4)


def test_a_pair_in_which_one_slows_the_other_is_timed_apart():
    machine = Machine()
    plain, upset = machine.measure(Worker(machine, 1e-4), Worker(machine, 1e-4, cold=3e-3))
    assert upset.is_timed_apart and speedup(plain, upset).value == pytest.approx(1, rel=0.01)


@pytest.mark.parametrize("repeats", [1, 3, 10, 100, 1001])
def test_repeats_is_an_exact_count(repeats):
    machine = Machine()
    series = machine.measure(Worker(machine, 1e-6), Worker(machine, 1e-5), repeats=repeats)
    assert [one.timed_calls for one in series] == [repeats, repeats]
    assert series[0].over == ("rebuilds" if repeats >= 10 else "rounds")


def test_slow_work_gets_a_wider_interval_over_its_rounds():
    machine = Machine()
    _, slow = machine.measure(Worker(machine, 2.0), Worker(machine, 2.0))
    assert (slow.over, len(slow.samples)) == ("rounds", 5)
    assert slow.speedup().precision == pytest.approx(0.04, rel=0.02)


@pytest.mark.parametrize(
    ("level", "freedom", "table"),
    [(0.95, 1, 12.706), (0.95, 2, 4.303), (0.95, 5, 2.571), (0.99, 4, 4.604), (0.99, 29, 2.756)],
)
def test_t_quantiles_match_the_tables(level, freedom, table):
    assert t_quantile(level, freedom) == pytest.approx(table, abs=1e-3)


@pytest.mark.parametrize(
    ("value", "error", "verdict"),
    [
        (1.1, 0.02, "faster"),
        (0.9, 0.02, "slower"),
        (1.1, 0.04, "unclear"),
        (1.004, 0.0005, "same"),
        (1.0, 0.015, "unclear"),
    ],
)
def test_verdicts(value, error, verdict):
    assert Speedup(Estimate([math.log(value)] * 5, error)).verdict == verdict


def spent_on(**wishes):
    machine = Machine(noise=0.02, bias=0.01)
    series = machine.measure(Worker(machine, 1.02e-3), Worker(machine, 1e-3), **wishes)
    return machine.now, speedup(*series)


def test_a_gate_goes_on_until_it_is_decided_or_the_limit():
    assert spent_on(min_speedup=0.9)[0] < 2.2
    seconds, found = spent_on(min_speedup=1.01)
    assert 2.2 < seconds < 10 and found.is_clear_of(1.01)
    assert 8 < spent_on(min_speedup=1.02)[0] < 10.5


def test_a_precision_goes_on_until_it_is_reached_or_the_limit():
    assert spent_on(precision=0.05)[0] < 2.2
    seconds, found = spent_on(precision=0.006)
    assert 2.2 < seconds and found.precision <= 0.006
    assert 8 < spent_on(precision=1e-4)[0] < 10.5


def test_a_p_value_agrees_with_the_interval():
    found = Estimate([0.01, 0.03, -0.005, 0.02, 0.015, 0.0], 0.003)
    assert found.interval(1 - found.p_value())[0] == pytest.approx(0, abs=1e-6)


def test_a_sweeps_summary_corrects_for_its_comparisons():
    summary = SweepSummary()
    ratios = [(4.0, 1e-9), (0.5, 1e-9), (2.0, 0.005), *[(1.0, 0.5)] * 5]
    for metrics in [{}, *({"speedup": ratio, "p_value": p} for ratio, p in ratios)]:
        summary.add(
            {
                "check": "timing",
                "role": "speed",
                "variant": "v",
                "part": "forward",
                "device": "cpu",
                "metrics": metrics,
            }
        )
    (row,) = summary.rows()
    assert row["geometric_mean"] == pytest.approx(4 ** (1 / 8))
    assert (row["cases"], row["cases_without_speedup"], row["faster"], row["slower"]) == (
        8,
        1,
        1,
        1,
    )


def test_work_that_is_slow_on_some_calls_is_judged_by_its_mean():
    machine = Machine(noise=0.01)
    lumpy = Worker(machine, 2e-4)
    steady_run, costs = lumpy.run, itertools.cycle([1, 1, 1, 9])
    lumpy.run = lambda calls: sum(steady_run(next(costs)) for _ in range(calls))
    found = speedup(*machine.measure(Worker(machine, 4e-4), lumpy))
    assert found.is_uneven and found.value == pytest.approx(2 / 3, rel=0.1)


class Stalling(Worker):
    """Three times as slow, or with slow rebuilds, while the machine's clock is in a span."""

    def __init__(self, machine, seconds, span=(0, 0), first_rebuild=0.0):
        super().__init__(machine, seconds)
        self.span, self.stall = span, first_rebuild

    def run(self, calls):
        is_slow = self.span[0] < self.machine.now < self.span[1]
        return super().run(calls * (3 if is_slow else 1))

    def rebuild(self):
        self.machine.now, self.stall = self.machine.now + self.stall, 0


def test_a_burst_of_load_is_not_taken_for_a_neighbour():
    machine = Machine()
    series = machine.measure(*(Stalling(machine, 1e-4, (0.15, 0.5)) for _ in "ab"))
    assert [one.calls for one in series] == [1, 1]


def test_one_stalled_rebuild_does_not_end_the_rebuilding():
    machine = Machine()
    series = machine.measure(Worker(machine, 1e-4), Stalling(machine, 1e-4, first_rebuild=0.5))
    assert series[0].lives >= 10


def test_unlike_work_gets_a_lead_in():
    machine = Machine()
    workers = Worker(machine, 1e-4), Worker(machine, 1e-4, cold=1e-3)
    _, upset = machine.measure(*workers, unlikeness=1)
    assert statistics.median(upset.samples) == pytest.approx(1e-4)


def test_one_costly_round_leaves_a_speed_up_unclear():
    assert Speedup.of([2.0] * 100, [1.0] * 99 + [150.0], 1).verdict == "unclear"


def test_the_interval_of_slow_work_holds_its_bursts():
    low, high = Speedup.of([1.0] * 8, [1.0, 1.6, 1.0, 1.9, 1.0, 1.0, 1.3, 1.0], 1).interval()
    assert low < 0.9 and high > 1


@pytest.mark.parametrize("start", [0.0, 0.03, 0.07, 0.11, 0.15])
def test_like_variants_get_like_blocks_whatever_the_warm_up_met(start):
    machine = Machine()
    series = machine.measure(
        Worker(machine, 2e-6), Stalling(machine, 2.2e-6, (start, start + 0.08))
    )
    assert [one.calls for one in series] == [50, 50]


@pytest.mark.parametrize("every", [10, 100, 1000, 3000])
def test_a_rare_cost_gives_no_false_speed_up(every):
    machine = Machine(noise=0.01)
    spiky = Worker(machine, 5e-5)
    steady_run, costs = spiky.run, itertools.cycle([1] * (every - 1) + [2 * every + 1])
    spiky.run = lambda calls: sum(steady_run(next(costs)) for _ in range(calls))
    low, _ = speedup(*machine.measure(Worker(machine, 1e-4), spiky)).interval(SURE)
    assert low < 1


def test_a_tiny_variant_beside_a_large_one_always_gets_a_lead_in():
    machine = Machine()
    tiny, _ = machine.measure(Worker(machine, 1e-5, cold=2e-4), Worker(machine, 8e-3))
    assert statistics.median(tiny.samples) == pytest.approx(1e-5)
