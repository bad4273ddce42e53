"""The account of a whole suite, in which a spec may have nothing to hold against a commit."""

from collections.abc import Sequence

from ..errors import UsageFault
from ..results.reading import headline_of
from ..runtime.across.origins import SAME_FILES
from ..runtime.core.account import Account
from ..runtime.core.results import Record, Role, Status
from .launch import Launch


def has_same_files(records: list[Record]) -> bool:
    return any(headline_of(record).startswith(SAME_FILES) for record in records)


def is_idle(launch: Launch, own: list[Record]) -> bool:
    """Whether its spec is too new for the commit, or uses none of its code."""
    statuses = {record["status"] for record in own if not record.get("baseline")}
    is_skipped = bool(launch.compared) and statuses == {Status.SKIPPED}
    return is_skipped and (launch.terms.is_new or has_same_files(own))


def account_of(launches: Sequence[Launch], records: list[Record]) -> Account:
    """Beside a spec that was compared, an idle one is asked for nothing."""
    made = [(launch, list(filter(launch.made, records))) for launch in launches]
    idle = [own for launch, own in made if is_idle(launch, own)]
    if len(idle) < sum(bool(launch.compared) for launch in launches):
        for own in idle:
            for record in own:
                record["asked"] = []
                # With the same code on both sides, no variant was overlooked.
                record["role"] = Role.ADVICE if has_same_files(own) else record["role"]
    elif idle and all(map(has_same_files, idle)):
        cause = (
            "the spec uses no code of the repository"
            if launches[-1].own_scripts
            else "check PYTHONPATH, and `path` in the spec"
        )
        raise UsageFault(f"{SAME_FILES}, so nothing was compared: {cause}")
    return Account(records)
