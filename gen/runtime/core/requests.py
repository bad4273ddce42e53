"""What was asked of a result, and what of that it met."""

from collections.abc import Sequence

from .account import AGREEMENT
from .declaration import Declaration
from .kernels import KernelUse
from .results import Result, Role, Status


def is_vacuous(result: Result) -> bool:
    """A pass over nothing is no pass."""
    is_proof = result.role in (Role.PROOF, Role.PROPERTY) and result.status == Status.PASS
    return is_proof and not (result.covered.tensors and result.covered.trials)


def demands_of(options: Declaration, is_rival: bool) -> list[str]:
    asserted = options.asserts.names() if options.asserts else []
    return [*asserted, *(options.gates() if is_rival else ())]


def note_requests(
    result: Result,
    options: Declaration,
    whole: str,
    named_parts: Sequence[str],
    has_own_demands: bool,
) -> None:
    """`options` are the variant's, and `whole` is the request for the check itself."""
    check = result.check
    # A baseline that agrees with itself says nothing of its rivals.
    counts = not (result.role == Role.PROOF and result.baseline)
    parts = [f"{check}/{part}" for part in named_parts]
    demands = demands_of(options, not result.baseline) if counts or has_own_demands else []
    result.asked = [whole, *parts, *(f"{check}'s {demand}" for demand in demands)]
    if not result.status.is_decided:
        return
    # A result that is wrong already leaves nothing to demand.
    tested = result.covered.demands if result.status == Status.PASS else demands
    result.met = [f"{check}'s {demand}" for demand in demands if demand in tested]
    if counts:
        result.met += {check, f"{check}/{result.part}"} & {*result.asked, check}
        if result.role == Role.PROOF and (result.covered.values or result.status != Status.PASS):
            result.met.append(AGREEMENT)
    result.met.sort()


def note_launches(result: Result, own: KernelUse, first: KernelUse, defined: Sequence[str]) -> None:
    """Code that falls back to torch proves nothing about its kernels. Any variant may launch them."""

    def launches_of(names: Sequence[str]) -> list[str]:
        return [f"with a launch of the kernel {name}" for name in names]

    if own.is_interpreted:
        result.settings["kernels"] = "interpreted"
    if result.role == Role.ADVICE or not result.status.is_decided:
        return
    result.asked += launches_of([*defined[-1:], *(() if own.launches else own.within_reach[-1:])])
    result.asked += launches_of(own.of_backward[-1:] if "backward" in result.covered.phases else ())
    for use in (own, first):
        if result.status != Status.PASS:
            result.met += launches_of([*defined[-1:], *use.within_reach])
        elif use.launches:
            result.met += launches_of([*defined[-1:], *{*use.within_reach} - {*use.of_backward}])
    result.asked, result.met = list(dict.fromkeys(result.asked)), sorted(set(result.met))
