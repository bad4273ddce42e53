"""Made-up results, for testing the tools that read them."""

import json
from pathlib import Path


def result(variant="b", check="timing", status="pass", case=None, reason=None, **metrics):
    if "speedup" in metrics:
        spread = 1 + metrics.pop("spread", 0.005)
        metrics |= {
            "speedup_low": metrics["speedup"] / spread,
            "speedup_high": metrics["speedup"] * spread,
            "verdict": "faster",
            "checked": True,
        }
    part = {"equivalence": "output", "loss_curve": "loss_curve"}.get(check, "forward")
    reason = reason or (None if status == "pass" else "because")
    return {
        "case": case or {},
        "device": "cpu",
        "variant": variant,
        "check": check,
        "part": part,
        "status": status,
        "reason": reason,
        "metrics": metrics,
    }


def save(name, results, spec="demo", **environment):
    Path(name).write_text(
        json.dumps(
            {
                "format": 1,
                "spec": spec,
                "environment": {"torch": "2.13.0"} | environment,
                "results": results,
            }
        )
    )
    return name
