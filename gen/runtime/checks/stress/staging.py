"""From a probe to the variants, the draw and the calls of its trial."""

from dataclasses import dataclass, replace

from ...core.case import Case
from ...core.draw import Draw, is_same_tree
from ...core.errors import Skip
from ...core.scope import Scope, wanted
from ...core.seeds import REDRAW_STRIDE, TRIAL_STRIDE
from ...core.side import Remake, noting
from ..equivalence.observation import History
from ..equivalence.second_looks import shaken
from .histories import EarlierCalls, LaterCall, Refilling, RepeatedCalls
from .probes import Probe, amounts_of, params_of
from .sizes import Sizes
from .space import Edit, Space

SHAKES: dict[str, Scope] = {"shaken": {}, "signed": {"flips": True}, "small": {"scale": 0.01}}
CALL_KINDS = ("refilled", "kept", "after_others", "after_itself", "after_sizes", "repeated")


def shaking_of(probe: Probe) -> Scope | None:
    """The arguments of shake_constants, if any."""
    amounts = amounts_of(probe)
    only = {"only": amounts["only"]} if "only" in amounts else {}
    return next((given | only for kind, given in SHAKES.items() if kind in amounts), None)


@dataclass
class Stage:
    case: Case  # As if the probe's had been its first draw.
    draw: Draw
    edits: list[Edit | None]
    history: History


@dataclass
class Stager:
    space: Space
    sizes: Sizes
    is_built_from_inputs: bool
    is_live: bool = True  # Whether the first side can take other weights than it had.

    def first_draw(self, case: Case, params: Scope, anew: bool) -> Draw:
        """With the case's own model, unless it must be built again."""
        first, let = self.sizes.case.draw(), case.scenario.let
        title = f"{first.title}; {sorted(params.items())}"
        if anew or params.keys() & set(self.space.built_from):
            return case.draw()
        if callable(let) and params.keys() & set(wanted(let)):
            return replace(first, title=title, values=case.derive())
        return replace(first, title=title, values=first.values | params)

    def history(self, first: Draw, draw: Draw, probe: Probe) -> History:
        amounts = amounts_of(probe)
        if not amounts.keys() & CALL_KINDS:
            return History()
        if "repeated" in amounts:
            return RepeatedCalls([draw] * (amounts["repeated"] - 1))
        other = self.space.twisted(first, probe, later=1)[0]
        if is_same_tree(other.given(), draw.given()):
            other = other.unseen(TRIAL_STRIDE)[0]
        if "refilled" in amounts:
            return Refilling([other])
        if "kept" in amounts:
            return LaterCall(later=other, count=amounts["kept"] or 1)
        earlier = [other] * amounts.get("after_others", 0) + [draw] * amounts.get("after_itself", 0)
        for given in amounts.get("after_sizes", ()):
            params = params_of(probe) | {k: v for k, v in given.items() if k not in first.inputs}
            resized = self.first_draw(self.sizes.case.with_params(params), params, anew=False)
            resized = self.space.twisted(resized, probe, later=1)[0]
            scalars = {name: given[name] for name in given.keys() & first.inputs.keys()}
            earlier.append(replace(resized, inputs=resized.inputs | scalars))
        names = {name for given in amounts.get("after_sizes", ()) for name in given}
        return EarlierCalls(earlier, may_be_refused=not self.sizes.own.keys() >= names)

    def stage(self, probe: Probe, anew: bool = False) -> Stage:
        """With `anew`, other params give the model and `let` that a run with them would."""
        whole = Remake(Stager.build, self, probe, anew and self.is_live)
        stage: Stage = whole.make(*whole.args)
        for part in ("case", "draw", "history"):
            noting(getattr(stage, part), getattr, whole, part)
        return stage

    def build(self, probe: Probe, anew: bool) -> Stage:
        params, redrawn = params_of(probe), amounts_of(probe).get("redrawn", 0)
        if params and not self.sizes.is_kept(params):
            raise Skip("`where` leaves these params out")
        case = self.sizes.case.with_params(params)
        case.seed += REDRAW_STRIDE * redrawn
        first = self.first_draw(case, params, bool(redrawn or (anew and params)))
        draw, edits = self.space.twisted(first, probe)
        history = self.history(first, draw, probe)
        if self.is_built_from_inputs:
            draw = draw.with_model()
        if (given := shaking_of(probe)) is not None:
            draw = shaken(draw, given)
        staged = case.redrawn(replace(draw, seed=first.seed))
        staged.seed = first.seed
        return Stage(staged, draw, edits, history)
