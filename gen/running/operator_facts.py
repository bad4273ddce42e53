"""The call that shows a fault in an operator's registration, for its repro."""

import base64
import io

import torch

from ..runtime.checks.registration.check import Registration
from ..runtime.core.lineup import Lineup
from ..runtime.core.results import Record
from ..runtime.core.scope import Scope


def gather_operator_facts(lineup: Lineup, record: Record) -> Scope:
    check = lineup.scenario.find(Registration)
    if not check or "custom_operators" not in record["metrics"]:
        return {}
    for fault in check.audited(lineup, record["variant"]).parts[record["part"]].faults.values():
        torch.save([fault.call.args, fault.call.kwargs], file := io.BytesIO())
        return {
            "saved": base64.b64encode(file.getvalue()).decode(),
            "operator": str(fault.call.op),
            "reason": fault.reason,
            "autocasts": {device: str(dtype) for device, dtype in fault.call.autocasts.items()},
        }
    return {}
