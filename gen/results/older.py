"""Result files whose results do not yet tell what they were asked and what they covered."""

from ..runtime.core.results import Record, Role, Status

ROLES = dict.fromkeys(("equivalence", "stress", "quality", "generation"), Role.PROOF)
ROLES |= {"timing": Role.SPEED, "explain": Role.ADVICE, "choose": Role.CHOICE}


def baselines_in(records: list[Record]) -> dict[str, str]:
    """By spec, where there are rivals. Only its first variant has no ratio among the times."""
    names: dict[str, dict[str, None]] = {}
    for record in sorted(records, key=lambda record: ROLES.get(record["check"]) == Role.PROOF):
        names.setdefault(record["spec"], {})[record["variant"]] = None
    return {spec: next(iter(own)) for spec, own in names.items() if len(own) > 1}


def complete_older(records: list[Record], has_conclusion: bool) -> None:
    """If the file has its run's exit code, that tells whether the requests were met."""
    older = [r for r in records if "role" not in r and r["check"] != "load"]
    baselines = baselines_in(older)
    for record in older:
        role = record["role"] = ROLES.get(check := record["check"], Role.MEASURE)
        is_first = record["variant"] == baselines.get(record["spec"])
        is_first = record["environment"] == record["against"] if "against" in record else is_first
        is_proof = role == Role.PROOF and record["metrics"].get("checked") is not False
        record["baseline"], record["matrix"] = is_first, check == "stress"
        record["covered"] = {"phases": ["forward"], "values": True} if is_proof else {}
        record["asked"] = [] if has_conclusion or role == Role.ADVICE else [check]
        is_met = Status(record["status"]).is_decided and not (check == "equivalence" and is_first)
        record["met"] = [check] if is_met else []
