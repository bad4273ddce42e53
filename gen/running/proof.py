"""What a run was asked to show, and did not."""

from collections.abc import Iterator, Sequence

from ..errors import UsageFault
from ..results.reading import headline_of
from ..runtime.across.origins import SAME_FILES
from ..runtime.core.results import Record, Status
from ..runtime.script.outcome import NEEDS_NO_PASS, is_proof
from .launch import Launch


def unproven_in(launch: Launch, own: list[Record]) -> Iterator[str]:
    exact = [name for name in launch.variants if name not in launch.lossy]
    proven = {(r["check"], r.get("environment", "")) for r in own if is_proof(r, exact)}
    # A commit is always held to its results, or the run would have had no use for it.
    checks = launch.checks or (["equivalence"] if launch.own_scripts else [])
    for environment in launch.compared[1:] or [launch.environment]:
        for kind in checks:
            if (kind, environment.name) not in proven and kind not in NEEDS_NO_PASS:
                yield f"{kind} in {launch.title}"
    for record in own if launch.is_gate and "timing" in dict(proven) else ():
        if (record["check"], record["status"]) == ("timing", Status.INCONCLUSIVE):
            yield f"every timing in {launch.title}"


def has_same_files(records: list[Record]) -> bool:
    return any(headline_of(record).startswith(SAME_FILES) for record in records)


def find_unproven(launches: Sequence[Launch], records: list[Record]) -> set[str]:
    """Beside a spec that was compared, one may be too new for a commit, or use none of its code."""
    made = [(launch, list(filter(launch.made, records))) for launch in launches]
    idle = [
        (launch, own)
        for launch, own in made
        if launch.compared
        and {
            record["status"]
            for record in own
            if record.get("environment") != launch.environment.name
        }
        == {Status.SKIPPED}
        and (launch.terms.is_new or has_same_files(own))
    ]
    if len(idle) < sum(bool(launch.compared) for launch in launches):
        made = [pair for pair in made if pair not in idle]
    elif idle and all(has_same_files(own) for _, own in idle):
        cause = (
            "the spec uses no code of the repository"
            if launches[-1].own_scripts
            else "check PYTHONPATH, and `path` in the spec"
        )
        raise UsageFault(f"{SAME_FILES}, so nothing was compared: {cause}")
    return {told for launch, own in made for told in unproven_in(launch, own)}
