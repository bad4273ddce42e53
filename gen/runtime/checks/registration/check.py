"""The registration check."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from ...core.errors import FAILURES, Skip
from ...core.lineup import Check, Lineup
from ...core.results import Coverage, Result, Role, Status
from ...core.scope import Scope
from ...script.report import counted, format_pairs
from ..equivalence.second_looks import is_built_from_inputs
from ..equivalence.sides import Sides
from ..equivalence.training import equivalence_of
from ..stress.probes import as_changes
from ..stress.sizes import Sizes
from ..stress.space import Space
from ..stress.staging import Stager
from .audit import REGISTRATION_PARTS, OperatorAudit


def other_params(sizes: Sizes) -> Iterator[Scope]:
    seen: list[Scope] = [{}]
    whole_blocks = dict.fromkeys(sizes.odd(), 128)  # Where a wrapper need not pad.
    edges = sizes.edges()
    wishes = itertools.chain(itertools.islice(edges, 2), [whole_blocks], edges)
    for params in map(sizes.fitted, wishes):
        if params not in seen:
            seen.append(params)
            yield params


@dataclass
class Registration(Check):
    name, role = "registration", Role.PROPERTY
    is_matrix = True
    nothing_to_do = "it calls no custom operator"
    space: Space = field(default_factory=Space)
    gradients: bool | None = None
    sizes: int = 16
    vary: Scope = field(default_factory=dict)

    def named_parts(self) -> Sequence[str]:
        return ["autograd"] if self.gradients is True else []

    def for_live(self, inputs: Sequence[str], sizes: Sequence[str]) -> "Registration":
        return replace(self, space=Space(sizes=dict.fromkeys(sizes, 1)))

    def wants_gradients(self, sides: Sides) -> bool:
        lineup = sides.lineup
        if (given := lineup.options(self, sides.second).gradients) is None:
            given = (
                lineup.scenario.trains
                or any(lineup.case.draw().requires_grad.values())
                or any(check.needs_backward() for check in lineup.scenario.checks)
                or (equivalence_of(lineup.scenario).wants_gradients(sides) and not sides.is_lossy)
            )
        return bool(given) and sides.variant.grad_mode(with_backward=True) == "enabled"

    def audit(self, lineup: Lineup, name: str) -> OperatorAudit:
        # Eager and apart: a backend hides the calls, and must not compile for other shapes.
        case = lineup.case
        own = Sides(Lineup(case.redrawn(case.draw()), is_eager=True), lineup.baseline, name)
        audit = OperatorAudit(self.wants_gradients(own))
        audit.run(own.variant, "", with_layouts=True)
        sizes = Sizes(case, self.space, self.vary)
        stager = Stager(self.space, sizes, is_built_from_inputs(replace(own, first=name)))
        own.lineup.case.outcomes.known.clear()
        # Even if it has called none: a wrapper may keep its operator for other sizes.
        for params in itertools.islice(other_params(sizes), self.sizes):
            told, supervisor = format_pairs(params), lineup.session.supervisor
            try:
                with supervisor.trying(f"{self.name} {told}"):
                    supervisor.enter(None)
                    staged = Lineup(stager.stage(as_changes(params)).case, is_eager=True)
                    audit.run(staged.prepared(name), told, with_layouts=audit.sizes < 2)
                    staged.case.outcomes.known.clear()
            except FAILURES:
                audit.trials, audit.set_aside = audit.trials + 1, audit.set_aside + 1
        return audit

    def audited(self, lineup: Lineup, name: str) -> OperatorAudit:
        return lineup.case.outcomes.get((self.name, name), partial(self.audit, lineup, name))

    def fill(self, audit: OperatorAudit, result: Result) -> None:
        found, names = audit.parts[result.part], sorted(audit.operators)
        is_backward = result.part == "autograd"
        if not names:
            raise Skip(self.nothing_to_do)
        result.metrics = {
            "custom_operators": names,
            "trials": audit.trials,
            "set_aside": audit.set_aside,
        }
        phases = ["forward", "backward"] if audit.has_backward else ["forward"]
        result.covered = Coverage(names, trials=audit.trials - audit.set_aside, phases=phases)
        unchecked = [name for name in names if name not in found.checked]
        if found.faults:
            result.mark(Status.FAIL, "\n".join(fault.reason for fault in found.faults.values()))
        elif is_backward and not audit.has_backward:
            raise Skip("no backward ran")
        elif unchecked and not is_backward:
            told = (f"{name} is unchecked: {audit.operators[name]}" for name in unchecked)
            result.mark(Status.INCONCLUSIVE, "\n".join(told))
        else:
            result.summary = f"{counted(len(names), 'operator')} at {counted(audit.sizes, 'size')}"

    def run(self, lineup: Lineup) -> Iterator[Result]:
        for name in lineup.names:
            try:
                audit = self.audited(lineup, name)
            except FAILURES as error:
                yield from (Result(name, self.name, p).blame(error) for p in REGISTRATION_PARTS[:2])
                continue
            # One with no operator has nothing to answer for, unless something is asked of it alone.
            if audit.operators or self.name in lineup.session.variant(name).checks:
                has_autograd = audit.wants_gradients and audit.has_backward
                is_due = has_autograd or audit.parts["autograd"].faults or self.named_parts()
                for part in REGISTRATION_PARTS if is_due else REGISTRATION_PARTS[:2]:
                    yield lineup.attempt(name, self, part, partial(self.fill, audit))
