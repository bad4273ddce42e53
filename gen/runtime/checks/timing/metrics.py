"""What a timing result holds; results.schema.json describes each. Needs no torch."""

from ...core.backend import BackendMetrics


class TimingMetrics(BackendMetrics, total=False):
    seconds: float
    solo_seconds: float
    first_call_seconds: float
    device_seconds: float
    calibration_seconds: float
    page_faults: float
    busy: bool
    remembers: bool
    calls: int
    rebuilds: int
    disturbed: bool
    speedup: float
    speedup_low: float
    speedup_high: float
    half_width: float
    verdict: str
    p_value: float
    interval_over: str
    uneven: bool
    checked: bool
