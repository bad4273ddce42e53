"""From what each rank has observed to an observation in the baseline's names and shapes."""

import re
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, cast

import torch

from ..checks.equivalence.observation import Observation
from ..checks.equivalence.pairing import OPTIMIZER_STATE
from ..core.lineup import Lineup
from ..core.prepared import Prepared
from ..values.kinds import identical
from ..values.trees import Leaves, unwrapped
from .causes import RankValue, usual_causes
from .holdings import Holding, baseline_weights, check_all_held, holdings_of, local_window
from .share import RankShare, Window

PartPath = tuple[str, str]


class Piece(NamedTuple):
    """Of a larger tensor."""

    shape: tuple[int, ...]
    places: Window | torch.Tensor  # A tensor has places in the flattened whole.
    values: torch.Tensor


class Pieces(tuple[Piece, ...]):
    def laid_over(self, below: Any, value: bool | None = None) -> torch.Tensor:
        """`value` stands in for theirs."""
        dtype = self[0].values.dtype if value is None else torch.bool
        whole = torch.zeros(self[0].shape, dtype=dtype) if below is None else below.clone()
        for _, places, values in self:
            target = whole.view(-1) if torch.is_tensor(places) else whole
            target[places] = values.to(whole.dtype) if value is None else value
        return whole


@dataclass
class RankView:
    seen: Observation  # In the baseline's names, with pieces where it holds a part.
    windows: dict[PartPath, Window]  # What it holds of each.
    remark: str
    sizes: list[int]  # The counts of ranks that a value may be off by.


def pieces_of(value: Any, holding: Holding) -> Any:
    if holding.ours is None or holding.theirs is None or not torch.is_tensor(value):
        return value
    return Pieces([Piece(holding.shape, holding.theirs, value.flatten()[holding.ours])])


@dataclass
class Viewer:
    prepared: Prepared
    holdings: dict[str, list[Holding]]
    inputs: set[str]  # The names of the drawn ones.
    windows: dict[PartPath, Window] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.share, self.own = cast(RankShare, self.prepared.share), self.prepared.weights.state()

    def of_weight(self, part: str, path: str, value: Any) -> Leaves:
        kind, of, name = path.rpartition(" of ")
        if name not in self.holdings:
            return {unwrapped(path) if name.startswith("module ") else path: value}
        for one in self.holdings[name]:
            window = one.window or local_window(self.own[name])
            self.windows[part, kind + of + one.source] = window
        return {kind + of + one.source: pieces_of(value, one) for one in self.holdings[name]}

    def of_input(self, part: str, path: str, name: str, value: Any) -> Any:
        share = self.share
        dims = {k: dict.fromkeys(axis.dims.get(name, ()), 1) for k, axis in share.axes.items()}
        if not (torch.is_tensor(value) and any(dims.values())):
            return value
        window, shape = share.window_of(share.rank, value.shape, dims)
        self.windows[part, path] = window
        return Pieces([Piece(tuple(shape), window, value)])

    def input_gradients(self, gradients: Leaves) -> Leaves:
        """As for the mean of the ranks' losses. No code reduces them, so that is done here."""
        share, names = self.share, self.inputs
        own = {
            path: self.of_input("gradients", path, path[6:], value / share.parts)
            for path, value in gradients.items()
            if path.startswith("input ") and re.split(r"[.\[]", path[6:])[0] in names
        }
        whole = {path: value for path, value in own.items() if torch.is_tensor(value)}
        for rank, theirs in enumerate(share.among(whole) if share.split else ()):
            if share.kinship(rank) == (True, False):
                own |= {path: own[path] + theirs[path] for path in whole.keys() & theirs.keys()}
        return own

    def translated(self, part: str, values: Leaves) -> Leaves:
        found: Leaves = {}
        if part == "gradients":  # A rank without one must not be covered by another's.
            idle = {k: t for k, t in self.own.items() if t.requires_grad and k not in values}
            values = values | {k: torch.zeros(t.shape, dtype=t.dtype) for k, t in idle.items()}
        for path, value in values.items():
            if part == "inputs" or path.startswith("let "):
                found[path] = self.of_input(part, path, path.removeprefix("let "), value)
                continue
            for key, one in self.of_weight(part, path, value).items():
                is_more = isinstance(one, Pieces) and isinstance(found.get(key), Pieces)
                found[key] = Pieces([*found[key], *one]) if is_more else one
        return found | (self.input_gradients(values) if part == "gradients" else {})


def view_of_rank(seen: Observation, lineup: Lineup, name: str) -> RankView:
    def checked_holdings() -> dict[str, list[Holding]]:
        found = holdings_of(prepared, theirs := baseline_weights(lineup, name))
        everyones = share.among([one for held in found.values() for one in held])
        check_all_held(theirs, [one for held in everyones for one in held])
        return found

    prepared = lineup.prepared(name)
    share = cast(RankShare, prepared.share)
    holdings = lineup.case.outcomes.get(("holdings", name), checked_holdings)
    viewer = Viewer(prepared, holdings, set(lineup.case.draw().given()))
    for part in sorted(seen.values.keys() - {"output"}):
        changed = {k: seen.values[part].get(k) for k in seen.changed.get(part, ())}
        seen.values[part] = viewer.translated(part, seen.values[part])
        if part in seen.changed:
            seen.changed[part] = set(viewer.translated(part, changed))
    viewer.windows |= {("output", f"output{k}"): one for k, one in share.windows.items()}
    uneven = [share.split[k] for k, size in share.sizes.items() if size % share.shape[k]]
    told = f"{uneven[0]} is dealt unevenly, yet each rank's loss counts alike" if uneven else ""
    told = told if prepared.trains else ""
    sizes = sorted({share.count, *share.shape.values()} - {1})
    return RankView(replace(seen, before={}), viewer.windows, told, sizes)


@dataclass
class GatheredObservation(Observation):
    """One rank's values, among the other ranks' shards."""

    ranks: list[RankView] = field(default_factory=list)
    others: list[Observation] = field(default_factory=list)  # Those that differ from it.

    def views(self) -> list[Observation]:
        return [self, *self.others]

    def remark(self, part: str, path: str, expected: object) -> str:
        found: dict[int, RankValue] = {}
        for rank, view in enumerate(self.ranks):
            if (value := view.seen.values.get(part, {}).get(path)) is not None:
                is_cut = isinstance(value, Pieces)
                whole = value.laid_over(self.values[part].get(path)) if is_cut else value
                found[rank] = whole, view.windows.get((part, path), ())
        causes = usual_causes(expected, found, self.ranks[0].sizes) if found else []
        return "".join(f"; {told}" for told in (*causes, self.ranks[0].remark) if told)


def laid_over(below: Leaves, values: Leaves) -> Leaves:
    def merged(path: str, value: Any) -> Any:
        return value.laid_over(below.get(path)) if isinstance(value, Pieces) else value

    return below | {path: merged(path, value) for path, value in values.items()}


def is_complete(path: str, views: list[RankView]) -> bool:
    """Only some ranks may keep an optimizer's state."""
    covered = None
    for value in (view.seen.values["state"].get(path) for view in views):
        if isinstance(value, Pieces):
            covered = value.laid_over(covered, True)
    return covered is None or bool(covered.all())


def gathered(views: list[RankView]) -> GatheredObservation:
    base: dict[str, Leaves] = {part: {} for part in views[0].seen.values}
    for view in reversed(views):
        base = {part: laid_over(own, view.seen.values[part]) for part, own in base.items()}
    lacking = [k for k in base.get("state", ()) if k.startswith(OPTIMIZER_STATE)]
    lacking = [path for path in lacking if not is_complete(path, views)]
    changed = {k: set().union(*(v.seen.changed[k] for v in views)) for k in views[0].seen.changed}
    found: list[GatheredObservation] = []
    for view in views:
        values = {part: laid_over(own, view.seen.values[part]) for part, own in base.items()}
        values["output"] = view.seen.values["output"]
        for path in lacking:
            del values["state"][path]
        if not any(is_same_view(values, one.values) for one in found):
            own: Any = vars(view.seen) | {"values": values, "changed": changed}
            found.append(GatheredObservation(**own, ranks=views))
    found[0].others = list(found[1:])
    found[0].skipped_steps = max(view.seen.skipped_steps for view in views)
    return found[0]


def is_same_view(ours: dict[str, Leaves], theirs: dict[str, Leaves]) -> bool:
    return all(
        own.keys() == theirs[part].keys() and all(identical(own[k], theirs[part][k]) for k in own)
        for part, own in ours.items()
    )
