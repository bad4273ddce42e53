"""What else a time is made of: page faults and launches."""

import statistics
from typing import cast

from ...core.results import Result
from ...script.report import format_seconds
from .blocks import BlockRunner
from .metrics import TimingMetrics
from .stalls import page_fault_seconds
from .stopwatch import DeviceStopwatch

NOTABLE = 0.1  # A share of the time.


def describe_costs(runner: BlockRunner, result: Result) -> None:
    result.metrics = found = cast(TimingMetrics, dict(result.metrics))
    if runner.page_faults and (faults := statistics.median(runner.page_faults)) >= 1:
        found["page_faults"] = faults
        if faults * page_fault_seconds() > NOTABLE * found["seconds"]:
            result.summary += f", {faults:,.0f} page faults a call"
    if runner.prepared.device.type == "cuda" and not runner.error:
        usual, stopwatch = runner.stopwatch, DeviceStopwatch()
        runner.stopwatch = stopwatch
        calls = max(1, min(20, int(1e-3 / found["seconds"])))
        times = [(runner.run(calls) / calls, stopwatch.was_queued) for _ in range(6)]
        runner.stopwatch = usual
        # Work that waits for the device can never be queued up.
        if queued := [seconds for seconds, was_queued in times if was_queued]:
            found["device_seconds"] = statistics.median(queued)
            result.summary += f", {format_seconds(found['device_seconds'])} on the device"
