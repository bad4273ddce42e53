"""`resumed`: training that is saved, built anew and loaded goes on as if it had not stopped."""

import contextlib
import copy
import inspect
import types
from dataclasses import dataclass, field

import torch

from ...core.account import first_few
from ...core.case import Case
from ...core.devices import device_module, saved_random_state
from ...core.draw import Draw
from ...core.lineup import Lineup
from ...core.prepared import Prepared
from ...core.results import Coverage, Result, Status
from ...core.scope import Scope
from ...training.trainer import Trainer
from ...values.kinds import identical
from ...values.trees import ATOMS, Leaves, branches, leaves
from ..equivalence.comparison import Comparison
from ..equivalence.observation import Observation, save_leaves
from ..equivalence.options import Tolerances
from ..equivalence.reference import Reference, Trial
from ..equivalence.training import changes_since
from .search import OneVariant

BREAKS = (1, 2, 3, 6, 11)  # After how many steps.
STEPS_AFTER = 4


def saved_parts(trainer: Trainer) -> Scope:
    """All that a checkpoint holds, in the order in which it is loaded."""
    held = {"model": trainer.weights.model} | trainer.weights.modules | trainer.stateful()
    return {name: part for name, part in held.items() if hasattr(part, "state_dict")}


def plain_state(value: object, path: str, depth: int = 4) -> Leaves:
    """Numbers and tensors, also in a dict, an object or a closure. Other parts tell their own."""
    if torch.is_tensor(value) or type(value) in ATOMS:
        return {path: value}
    if not depth or "._" in f".{path}" or hasattr(value, "state_dict"):
        return {}
    slots = [name for name in getattr(type(value), "__slots__", ()) if hasattr(value, name)]
    held = branches(value) | {f".{name}": getattr(value, name) for name in slots}
    if isinstance(value, types.FunctionType):
        with contextlib.suppress(ValueError):  # A cell is yet to be filled.
            held = {f".{k}": v for k, v in inspect.getclosurevars(value).nonlocals.items()}
    return {
        k: v for s, one in held.items() for k, v in plain_state(one, path + s, depth - 1).items()
    }


def held_state(trainer: Trainer) -> Leaves:
    """What its parts hold, saved or not."""
    found: Leaves = {}
    for name, part in saved_parts(trainer).items():
        is_module = isinstance(part, torch.nn.Module)
        for path, one in (
            part.named_modules(prefix="" if name == "model" else name)
            if is_module
            else [(name, part)]
        ):
            own = vars(one) | getattr(one, "_buffers", {}) | getattr(one, "_parameters", {})
            for key, value in own.items():
                if key not in ("state", "param_groups") or not hasattr(one, "param_groups"):
                    found |= plain_state(value, f"{path}.{key}".lstrip("."))
        if hasattr(part, "param_groups"):
            found |= leaves(
                [{k: v for k, v in group.items() if k != "params"} for group in part.param_groups],
                name,
            )
    return save_leaves(found)


def built_anew(old: Prepared, case: Case) -> Trainer:
    settings = old.settings if old.backend.name == "eager" else None
    new = Lineup(case).prepare(old.name, settings)
    assert isinstance(new, Trainer)
    new.watcher = old.watcher
    return new


@dataclass
class AfterBreak(Trial):
    steps: int = 1  # Before the break.
    has_break: bool = False
    lost: list[str] = field(default_factory=list)  # What the break changed.
    last: Leaves = field(default_factory=dict)  # All that the first run held at its end.

    def resumed(self, old: Trainer, draw: Draw, case: Case) -> Trainer:
        saved = copy.deepcopy({name: part.state_dict() for name, part in saved_parts(old).items()})
        before, restore, module = held_state(old), saved_random_state(), device_module(old.device)
        on_device = module.get_rng_state(old.device) if hasattr(module, "get_rng_state") else None
        new = built_anew(old, case)
        new.start(draw, compared=True)
        with new.entered():
            for name, part in saved_parts(new).items():
                part.load_state_dict(saved[name])
            new.go_on_from(old.steps_done)
        now = held_state(new)
        self.lost = [k for k in before if "._" not in k and not identical(before[k], now.get(k))]
        restore()
        if on_device is not None:
            module.set_rng_state(on_device, old.device)
        return new

    def observe(
        self, prepared: Prepared, draw: Draw, case: Case, like: Observation | None = None
    ) -> Observation:
        prepared = built_anew(prepared, case)  # A start puts no plain attribute back.
        prepared.start(draw, compared=True)
        with prepared.entered():
            for _ in range(self.steps):
                prepared.take_step()
        before = save_leaves(prepared.weights.state())
        going_on = self.resumed(prepared, draw, case) if self.has_break else prepared
        with going_on.entered():
            found: Leaves = {
                "losses": torch.stack([going_on.take_step() for _ in range(STEPS_AFTER)]).cpu()
            }
        self.last = self.last or held_state(going_on)
        changes = changes_since(before, save_leaves(going_on.weights.state()))
        # What a checkpoint leaves out counts only by what it does to the rest.
        trained = {k for k, t in going_on.weights.state().items() if t.requires_grad}
        trained |= getattr(going_on.weights.model, "state_dict", dict)().keys()
        found |= {f"the change of {k}": v for k, v in changes.items() if k in trained}
        return Observation({"output": found})


def check_resuming(
    lineup: Lineup, options: Tolerances, result: Result, breaks: tuple[int, ...]
) -> None:
    name, resolutions, doubt = result.variant, [], ""
    for steps in breaks:
        broken, whole = AfterBreak(steps=steps, has_break=True), AfterBreak(steps=steps)
        reference = Reference(lineup, name, whole)
        seen = broken.observe(lineup.prepared(name), lineup.case.draw(), lineup.case)
        sides = OneVariant(lineup, name, name, "the unbroken run")
        found = Comparison(sides, reference, "output", options).verdict(seen)
        assert found
        # A cache is filled again. A tensor is likelier to matter than a count.
        lasting = [k for k in broken.lost if not identical(broken.last.get(k), whole.last.get(k))]
        broken.lost = sorted(
            lasting or broken.lost, key=lambda k: not torch.is_tensor(whole.last.get(k))
        )
        if found.status == Status.PASS and lasting:
            told = f"resumed after step {steps}, it loses {first_few(broken.lost)} for good"
            doubt = f"{told}, which changed no step here, but may later, or in eval mode"
        has_moved = any(v.any() for k, v in seen.values["output"].items() if k != "losses")
        if found.status == Status.PASS and has_moved:
            resolutions.append(found.metrics["resolution"])
        elif found.status == Status.FAIL:
            lost = f"it loses {first_few(broken.lost)}" if broken.lost else "it goes on otherwise"
            result.summary = f"resumed after step {steps}, {lost}"
            result.metrics = {
                **found.metrics,
                "instance": f"steps={steps}",
                "lost": broken.lost[:8],
            }
            result.mark(Status.FAIL, f"{result.summary}: {found.reason}")
            return
        elif found.status != Status.PASS or steps == breaks[-1]:
            result.mark(Status.INCONCLUSIVE, found.reason or "no weight changed after the break")
            return
    result.metrics = {"trials": len(resolutions), "resolution": max(resolutions)}
    result.summary = f"{len(resolutions)} breaks"
    if doubt:
        result.mark(Status.INCONCLUSIVE, doubt)
    result.covered = Coverage(list(seen.values["output"]), trials=len(resolutions), phases=["step"])
