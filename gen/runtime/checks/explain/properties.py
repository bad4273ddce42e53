"""Where one variant breaks a property: the first value that is wrong, and stays so to the end."""

import collections
import contextlib
import functools
from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map_only

from ...core.errors import FAILURES
from ...core.lineup import Lineup
from ...core.prepared import Prepared
from ...core.results import Result
from ...core.sites import Site, callers, intercepted, modules_of
from ...judge.evidence import ROUNDING
from ...judge.yardstick import MOST_ERROR
from ...values.signatures import tensors_among
from .followers import ancestry
from .places import Place
from .recorder import Recorder
from .tape import Entry

MOST_SOUGHT = 2**14  # Of each tensor's elements.
MOST_GATHERED = 2**26
TAP_STEP = 1e-6


def widest(lineup: Lineup, name: str, run: Callable[[Prepared], Any]) -> Any:
    """Eagerly, and in float64 if it runs in that, where no two values are alike by chance."""
    own = lineup.case.settings(name)
    with contextlib.suppress(*FAILURES):
        return run(lineup.prepare(name, own.widened()))
    return run(lineup.prepare(name, own))


def place_at(site: Site, classes: dict[str, str], operator: str, told: str) -> Place:
    kind = classes.get(site.module, "") if site.module else ""
    return Place(
        where=site.module,
        kind=kind,
        line=site.line,
        source=site.source,
        operator=operator,
        told=told,
    )


class Gatherer(Recorder):
    """Of every number that each module makes."""

    def __init__(self) -> None:
        super().__init__()
        self.numbers: dict[str, list[torch.Tensor]] = collections.defaultdict(list)
        self.count = 0

    def meet(self, entry: Entry, tensor: torch.Tensor) -> None:
        if entry.computes and tensor.is_floating_point() and self.count < MOST_GATHERED:
            self.numbers[entry.site.module].append(tensor.flatten().cpu().double().clone())
            self.count += tensor.numel()


class Seeker(Recorder):
    """If a part gives by itself what it gives in the whole, the whole makes all its numbers.

    That holds whatever the shapes on the way, so no axis need be followed through them.
    """

    def __init__(self, whole: Gatherer) -> None:
        super().__init__()
        self.known = {
            k: torch.cat(own).nan_to_num().sort().values for k, own in whole.numbers.items()
        }
        self.lacking: set[Entry] = set()

    def meet(self, entry: Entry, tensor: torch.Tensor) -> None:
        known = self.known.get(entry.site.module)
        if known is None or not (entry.computes and tensor.is_floating_point()):
            is_lacking = any(parent in self.lacking for parent in entry.parents)
        else:
            own = tensor.flatten()[:: tensor.numel() // MOST_SOUGHT + 1].cpu().double().nan_to_num()
            above = torch.searchsorted(known, own).clamp(max=len(known) - 1)
            gaps = (known[torch.stack([above, (above - 1).clamp(min=0)])] - own).abs().amin(0)
            rounding = ROUNDING[torch.float32] * (
                1 if tensor.dtype == torch.double else MOST_ERROR.worst
            )
            is_lacking = bool((gaps > rounding * (own.abs() + own.abs().median())).any())
        self.lacking |= {entry} if is_lacking else set()


def place_on_axis(forms: Any, prepared: Prepared) -> Place | None:
    def watched(form: Any, recorder: Recorder) -> None:
        def watching() -> Any:
            stack = contextlib.ExitStack()
            stack.callback(lambda: ends.extend(recorder.ends))
            stack.enter_context(recorder.watching(prepared))
            return stack

        prepared.start(
            form.calls[0], form.with_backward, compared=True
        )  # Its first watch is another's.
        prepared.watcher = watching
        form.outputs(prepared, form.calls[0])
        prepared.watcher = contextlib.nullcontext

    ends: list[Entry] = []
    for whole in (forms.arranged, forms.plain) if forms.alone else (forms.arranged,):
        watched(whole, gathered := Gatherer())
        ends.clear()
        watched(forms.alone or forms.plain, run := Seeker(gathered))
        wrong = ancestry(run.lacking.intersection(ends), run.lacking.__contains__)
        for entry in run.entries:
            if entry in wrong and entry.computes:
                told = f"its {entry.operator} is the first to give the part other values than it has in the whole"
                return place_at(entry.site, run.classes, entry.operator, told)
    return None


class Taps(TorchFunctionMode):
    """Moves every value that has a gradient, from the nth on, along a fixed direction."""

    def __init__(self, prepared: Prepared, first: int, amount: torch.Tensor) -> None:
        super().__init__()
        self.first, self.amount, self.stack = first, amount, [""]
        self.modules = modules_of(prepared)
        self.numbers: dict[int, tuple[int, torch.Tensor]] = {}
        # By tap: who reads it, and whether autograd sees that.
        self.readers: dict[int, list[tuple[Site, str, bool]]] = collections.defaultdict(list)

    def around_module(self, path: str, call: Any, args: Any, kwargs: Any) -> Any:
        self.stack.append(path)
        try:
            return call(*args, **kwargs)
        finally:
            self.stack.pop()

    def tap(self, given: list[torch.Tensor], tensor: torch.Tensor) -> torch.Tensor:
        """A view of what the call was given stays one."""
        if not (tensor.requires_grad and tensor.is_floating_point()) or id(tensor) in self.numbers:
            return tensor
        is_view = any(Recorder.home_of(tensor) == Recorder.home_of(other) for other in given)
        if (number := len(self.numbers)) >= self.first and not is_view:
            noise = torch.randn(tensor.shape, generator=torch.Generator().manual_seed(number))
            tensor = (
                tensor
                + self.amount
                * noise.to(tensor)
                * tensor.detach().abs().nan_to_num(0, 0, 0).median()
            )
        self.numbers[id(tensor)] = number, tensor
        return tensor

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        output = func(*args, **kwargs or {})
        given = [t for t in tensors_among([args, kwargs or {}]) if t.requires_grad]
        made = tensors_among(output)
        for tensor in given if made else ():
            is_seen = (
                torch.is_grad_enabled()
                and any(t.requires_grad for t in made)
                and not tensor._backward_hooks
            )
            reader = Site(self.stack[-1], *callers()[0]), getattr(func, "__name__", ""), is_seen
            self.readers[self.numbers.get(id(tensor), (-1,))[0]].append(reader)
        is_plain_result = torch.is_tensor(output) or type(output) in (tuple, list)
        return (
            tree_map_only(torch.Tensor, functools.partial(self.tap, given), output)
            if is_plain_result and torch.is_grad_enabled()
            else output
        )


def place_in_backward(prepared: Prepared) -> Place | None:
    """The last value from which the backward is wrong is read by what is at fault."""
    draw = prepared.draw

    def loss(first: int, step: float) -> tuple[torch.Tensor, Taps]:
        prepared.start(draw, backward=True, compared=True)
        taps = Taps(prepared, first, torch.tensor(step, dtype=torch.double, requires_grad=True))
        with prepared.entered():
            with intercepted(taps.modules, taps.around_module), taps:
                output = prepared.forward()
            ends = [
                (draw.upstream_gradient(str(k), t) * t).sum()
                for k, t in enumerate(tensors_among(output))
                if t.requires_grad
            ]
        return functools.reduce(torch.add, ends), taps

    def is_wrong(first: int) -> bool:
        total, taps = loss(first, 0)
        (claimed,) = torch.autograd.grad(total, taps.amount, materialize_grads=True)
        slopes = (
            float(loss(first, s)[0].detach() - loss(first, -s)[0].detach()) / (2 * s)
            for s in (TAP_STEP, 1e3 * TAP_STEP)
        )
        return not any(
            abs(float(claimed) - slope) <= ROUNDING[torch.float16] * abs(slope) for slope in slopes
        )

    taps = loss(0, 0)[1]
    wrong, right = -1, len(taps.numbers)
    while right - wrong > 1:
        middle = (wrong + right) // 2
        wrong, right = (middle, right) if is_wrong(middle) else (wrong, middle)
    hidden = [
        reader
        for number in range(wrong, -2, -1)
        for reader in taps.readers[number]
        if not reader[2]
    ]
    if not (
        readers := [r for r in taps.readers[wrong] if not r[2]]
        or (taps.readers[wrong] if wrong >= 0 else hidden)
    ):
        return None
    classes = {path: type(module).__name__ for path, module in taps.modules.items()}
    told = "from here on, the backward is not that of the forward"
    return place_at(readers[0][0], classes, readers[0][1], told) | Place(backward=True)


def place_of_broken(lineup: Lineup, failure: Result) -> Place | None:
    check: Any = next(one for one in lineup.scenario.checks if one.name == failure.check)
    own, name = Lineup(lineup.case.redrawn(lineup.case.draw())), failure.variant
    lost: Any = failure.metrics.get("lost")
    # In the smallest instance, a wrong value may be among the right ones by chance.
    unshrunk = lineup.case.outcomes.get((check.name, name, failure.part), lambda: None)
    if forms := check.forms_of(own, failure, unshrunk):
        found: Place | None = widest(own, name, functools.partial(place_on_axis, forms))
    elif lost is None:
        found = widest(own, name, place_in_backward)
    else:
        classes = {k: type(module).__name__ for k, module in modules_of(own.prepared(name)).items()}
        site = Site(lost[0].rpartition(".")[0] if lost else "")
        found = place_at(site, classes, lost[0], f"{lost[0]} is in no state dict") if lost else None
    own.case.outcomes.known.clear()
    return found
