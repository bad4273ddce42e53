"""One set of params on one device: what is drawn for it, and each variant's settings."""

import contextlib
import copy
import functools
import itertools
import sys
from collections.abc import Iterator
from dataclasses import replace

import torch

from .devices import open_device, seed_all
from .draw import SHARED_SCOPE, Draw
from .errors import Skip
from .scope import Scope, evaluate, wanted
from .seeds import DATA_OFFSET, TRIAL_STRIDE
from .session import Outcomes, Session
from .settings import SETTING_NAMES, Settings, check_setting, dtype_of
from .side import Remake, noting
from .sweep import case_matches, expand_cases


class Case:
    def __init__(self, session: Session, number: int, values: Scope, device: str) -> None:
        self.session, self.scenario = session, session.scenario
        self.recipe = session.scenario  # The spec's own, even where other sides join the case.
        self.number, self.values, self.device = number, values, device
        swept = set(SETTING_NAMES) - self.scenario.params.keys()
        self.params = {k: v for k, v in values.items() if k not in swept}
        self.swept = {k: v for k, v in values.items() if k in swept}
        self.outcomes = Outcomes()
        self.item_names: list[str] = []

    @functools.cached_property
    def seed(self) -> int:
        given = self.session.flags.seed
        return int(evaluate(self.scenario.seed, self.params) if given is None else given)

    @property
    def title(self) -> str:
        return f"{sorted(self.values.items())}, seed {self.seed}"

    def derive(self) -> Scope:
        seed_all(self.seed)
        params, supervisor = copy.deepcopy(self.params), self.session.supervisor
        make = functools.partial(evaluate, self.scenario.let, SHARED_SCOPE | params)
        values = params | dict(supervisor.share_weights(("let", self.title), make(), make))
        # Another side's `let` may have taken more random numbers.
        torch.set_rng_state(supervisor.share_weights(("state", self.title), torch.get_rng_state()))
        if self.scenario.data:
            item = next(self.scenario.data.items(self.seed, self.params, SHARED_SCOPE | values))
            supervisor.share_inputs(("item", self.title, 0), item)
            values, self.item_names = values | item, list(item)
            seed_all(self.seed + DATA_OFFSET + 1)
        return values

    def is_kept(self) -> bool:
        where = self.scenario.where
        if not callable(where) or self.scenario.load_error:
            return bool(where)
        with contextlib.suppress(Skip):
            open_device(self.device)
        try:
            device = torch.device(self.device)
        except RuntimeError:
            return True  # To be reported as skipped.
        dtype = dtype_of((self.scenario.settings | self.swept).get("dtype"))
        scope = self.swept | {"device": device, "dtype": dtype or torch.float32}
        scope |= self.params
        if not scope.keys() >= set(wanted(where)):
            scope |= self.derive()
        return bool(evaluate(where, scope))

    def first_draw(self) -> Draw:
        supervisor, dtype = self.session.supervisor, torch.get_default_dtype()
        supervisor.enter(None)
        draw = Draw(self.recipe, supervisor, self.seed, self.derive(), dtype, self.title)
        draw.item_names, draw.case_with = self.item_names, self.with_params
        return draw.complete()

    def draw(self, trial: int = 0) -> Draw:
        """Later trials have other inputs or items, and the same weights."""
        first = self.outcomes.get("draw", self.first_draw)
        if trial and self.scenario.data:
            return self.item_draw(trial)
        found = first.reseeded(TRIAL_STRIDE * trial) if trial else first
        return noting(found, Case.draw, self, trial)

    def item_draw(self, trial: int) -> Draw:
        """Trials come in order, so one pass through the data serves them all."""
        waiting = self.outcomes.get("pass", dict[int, Iterator[tuple[int, Draw]]])
        draws = waiting.pop(trial, None) or itertools.islice(self.draws(sys.maxsize), trial, None)
        waiting.clear()
        found, waiting[trial + 1] = next(draws)[1], draws
        return found

    def draws(self, fewest: int) -> Iterator[tuple[int, Draw]]:
        """Each with its item's number: whole passes through the data, until there are enough."""
        first, data, count = self.draw(), self.scenario.data, 0
        while count < fewest:
            items = (
                data.items(self.seed, self.params, SHARED_SCOPE | first.values)
                if data
                else [Scope()]
            )
            for index, item in enumerate(items, start=0 if data else count):
                first.supervisor.share_inputs(("item", first.title, count), item)
                other = replace(first, values=first.values | item)
                other = other.reseeded(TRIAL_STRIDE * count) if count else first
                yield index, noting(other, Case.draw, self, count)
                count += 1

    def with_params(self, given: Scope) -> "Case":
        """Other names than those of params are passed over."""
        values = self.values | {name: given[name] for name in self.params.keys() & given.keys()}
        return Case(self.session, self.number, values, self.device)

    def redrawn(self, draw: Draw) -> "Case":
        """The same case, as if this had been its first draw."""
        other = Case(self.session, self.number, self.values, self.device)
        other.outcomes.get("draw", lambda: draw)
        return other

    def device_of(self, name: str) -> str:
        return self.scenario.variants[name].device or self.device

    def scope(self, name: str) -> Scope:
        """What the variant's expressions see before it is prepared."""
        given = self.scenario.settings | self.swept | self.scenario.variants[name].settings
        dtype = dtype_of(given.get("dtype")) or torch.float32
        own = {"device": torch.device(self.device_of(name)), "dtype": dtype}
        return self.swept | own | self.draw().values | self.draw().inputs

    def settings(self, name: str) -> Settings:
        spelled = self.scenario.swept_expressions
        given = {"mode": "train" if self.scenario.trains else "eval"} | self.scenario.settings
        given |= {k: spelled.get(k, {}).get(str(v), v) for k, v in self.swept.items()}
        given |= self.session.variant(name).settings
        found = {k: evaluate(v, self.scope(name)) for k, v in given.items()}
        for key, value in found.items():
            check_setting(key, value)
        return Settings(**found)


THE_CASE = Remake(Case)  # Marks one of the run's own, which its number and values tell.


def own_case(session: Session, number: int, values: Scope, device: str) -> Case:
    vars(found := Case(session, number, values, device))["remake"] = THE_CASE
    return found


def select_cases(session: Session) -> list[Case]:
    """Those that `where` and --case keep, on each device."""
    scenario, flags = session.scenario, session.flags
    devices = list(dict.fromkeys(flags.device or scenario.devices))
    if all(pins := [scenario.variants[name].device or "" for name in session.names]):
        devices = pins[:1]
    cases: list[Case] = []
    number = 0
    for values in expand_cases(scenario.params, scenario.sweep, flags.overrides):
        kept = [d for d in devices if Case(session, number, values, d).is_kept()]
        if case_matches(number, values, flags.case):
            cases += [own_case(session, number, values, device) for device in kept]
        number += bool(kept)
    return cases
