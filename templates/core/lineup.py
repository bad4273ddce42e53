"""One case on one device: its variants, each prepared when a check first needs it."""

import copy
import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch

from .devices import open_device, seed_all
from .draw import Draw
from .prepared import Prepared
from .results import Result
from .scope import FAILURES, Table, evaluate, skip_if_absent
from .seeds import TRIAL_STRIDE
from .session import Outcomes, Session
from .settings import SETTING_NAMES, check_setting, dtype_of, with_amp

SHARED_SCOPE = {"device": torch.device("cpu"), "dtype": torch.float32}


class Lineup:
    def __init__(self, session: Session, number: int, case: Table, device: str) -> None:
        self.session, self.number, self.case, self.device = (
            session,
            number,
            case,
            device,
        )
        self.scenario, self.features = session.scenario, session.features
        self.variants, self.baseline = session.variants, session.variants[0]
        declared = self.scenario.get("params", {})
        self.params = {
            k: v for k, v in case.items() if k in declared or k not in SETTING_NAMES
        }
        self.swept = {k: v for k, v in case.items() if k not in self.params}
        self.outcomes = Outcomes()
        self.draws_random = False
        # Left by the equivalence check: statuses by variant and part, and a second look.
        self.equivalence: dict[str, dict[str, str]] = {}
        self.recheck: Callable[[str], str | None] = lambda name: None

    @functools.cached_property
    def seed(self) -> int:
        given = self.session.flags.seed
        spec_seed = self.scenario.get("seed", 0)
        return int(evaluate(spec_seed, self.params) if given is None else given)

    def derive(self) -> Table:
        seed_all(self.seed)
        params = copy.deepcopy(self.params)
        return params | dict(
            evaluate(self.scenario.get("let", {}), SHARED_SCOPE | params)
        )

    def varied(self) -> Table:
        """What sets this case apart from the spec's defaults."""
        usual = self.scenario.get("params", {})
        return {k: v for k, v in self.case.items() if k not in usual or usual[k] != v}

    def stored(self, key: Any, drawn: Any) -> Any:
        """Where environments are compared, all get the numbers that the first one drew."""
        if "store" in self.features:
            self.features["store"].share(key, drawn)
        return drawn

    def first_draw(self) -> Draw:
        self.session.enter(None)
        values = self.stored("let", self.derive())
        make = self.scenario.get("inputs", {})

        usual = torch.get_default_dtype()

        def make_inputs(values: Table) -> Any:
            # A referee asks for batches under float64, which would draw other numbers.
            current = torch.get_default_dtype()
            torch.set_default_dtype(usual)
            try:
                key = "inputs", torch.initial_seed()
                return self.stored(key, dict(evaluate(make, SHARED_SCOPE | values)))
            finally:
                torch.set_default_dtype(current)

        inputs = make_inputs(values)
        scope = SHARED_SCOPE | values | inputs
        state = torch.get_rng_state()
        model = self.stored("model", evaluate(self.scenario.get("model"), scope))
        choices = self.scenario.get("requires_grad", {})
        tracked = {
            name: bool(evaluate(choice, scope)) for name, choice in choices.items()
        }
        keep_dtype = self.scenario.get("keep_dtype", [])
        return Draw(
            self.seed,
            values,
            inputs,
            model,
            keep_dtype,
            tracked,
            state,
            make_inputs,
            self.stored,
        )

    def draw(self, trial: int = 0) -> Draw:
        """Later trials have other inputs, and the same weights."""
        first: Draw = self.outcomes.get("draw", self.first_draw)
        return first.reseeded(TRIAL_STRIDE * trial) if trial else first

    def device_of(self, name: str) -> str:
        return str(self.scenario["variants"][name].get("device", self.device))

    def scope(self, name: str) -> Table:
        """What the variant's expressions see before it is prepared."""
        settings = self.scenario.get("settings", {}) | self.swept
        settings |= self.scenario["variants"][name].get("settings", {})
        dtype = dtype_of(settings, "dtype") or torch.float32
        own = {"device": torch.device(self.device_of(name)), "dtype": dtype}
        return self.swept | own | self.draw().values | self.draw().inputs

    def settings(self, name: str) -> Table:
        spelled = self.scenario.get("swept_expressions", {})
        swept = {k: spelled.get(k, {}).get(str(v), v) for k, v in self.swept.items()}
        mode = "train" if self.scenario.get("trains") else "eval"
        settings = {"mode": mode} | self.scenario.get("settings", {}) | swept
        settings |= self.session.variant(name).get("settings", {})
        settings = {k: evaluate(v, self.scope(name)) for k, v in settings.items()}
        for key, value in settings.items():
            check_setting(key, value)
        return settings

    def prepare(self, name: str, changes: Table | None = None) -> Prepared:
        """A new one. With `changes` to its settings, it is a referee, and eager."""
        device = open_device(self.device_of(name))
        variant = self.session.variant(name)
        settings = with_amp(self.settings(name) | (changes or {}))
        if changes is not None:
            variant = {key: value for key, value in variant.items() if key != "backend"}
        is_baseline = name == self.baseline and changes is None
        baseline = None if is_baseline else lambda: self.prepared(self.baseline)
        kind: type[Prepared] = Prepared
        if "train" in variant:
            kind = self.features[
                "functional" if "style" in variant["train"] else "optimizers"
            ]
        announce = functools.partial(self.session.enter, name)
        draw = self.draw()
        try:
            return kind(
                variant, settings, device, draw, self.features, baseline, announce
            )
        except ModuleNotFoundError as error:
            raise skip_if_absent(error, self.scenario.get("modules", {})) from None

    def prepared(self, name: str) -> Prepared:
        prepared: Prepared = self.outcomes.get(
            ("variant", name), lambda: self.prepare(name)
        )
        return prepared

    def phases(self, check: str) -> list[str]:
        usual = "step" if self.scenario.get("trains") else "forward"
        return list(self.scenario["checks"][check].get("phases", [usual]))

    def spelled_options(self, check: str, name: str) -> Table:
        own = self.session.variant(name).get("checks", {}).get(check, {})
        return dict(self.scenario["checks"][check] | own)

    def options(self, check: str, name: str) -> Table:
        prepared = self.prepared(name)
        scope = self.scope(name) | prepared.scope
        return {
            k: evaluate(v, scope) for k, v in self.spelled_options(check, name).items()
        }

    def review(self, result: Result) -> Result:
        """Add the settings to a result, and hold it to the spec's assertions."""
        result.settings = self.prepared(result.variant).describe() | result.settings
        if "assert" in self.features and result.status in ("pass", "inconclusive"):
            self.features["assert"](self, result)
        return result

    def attempt(
        self, name: str, check: str, part: str, fill: Callable[[Result], Any]
    ) -> Result:
        """A result that `fill` completes, or that tells why it could not."""
        result = Result(name, check, part)
        try:
            fill(result)
            return self.review(result)
        except FAILURES as error:
            return Result(name, check, part).blame(error)


Check = Callable[[Lineup], Iterator[Result]]
