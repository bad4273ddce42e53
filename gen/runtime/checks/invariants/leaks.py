"""`causal` and `independent`: some places on an axis must not reach others."""

from collections.abc import Iterator

import torch

from ...extras.axes import Dims
from .along import MOST_PLACES, Along, places_in, smaller_sizes
from .instances import Forms, Instance, Stretch

VALUES = {
    "other": "",
    "harsh": ", scaled by 30,",
    "harsher": ", scaled by 1000,",
    "zeros": ", as zeros,",
}


class Causal(Along):
    def at_size(self, size: int, is_own: bool) -> Iterator[Instance]:
        cuts = places_in(size, MOST_PLACES if is_own else 3)
        # A leak within a block does not show at the block's edge.
        cuts += {size - 2} - {0, *cuts}
        ways = [(at, "other") for at in cuts] + [(at, "none") for at in cuts[: 4 if is_own else 2]]
        ways += [(cuts[-1], "harsh"), (cuts[0], "harsher"), (cuts[1 % len(cuts)], "harsher")][
            : 3 if is_own else 1
        ]
        for number, (at, how) in enumerate(ways):
            yield {"size": size, "at": at, "until": size, "how": how, "draw": number}

    def forms(self, instance: Instance) -> Forms:
        places = torch.arange(instance["size"])
        changed = (places >= instance["at"]) & (places < instance["until"])
        return self.kept_among_others(instance, 0, instance["at"], changed)

    def simpler(self, instance: Instance) -> Iterator[Instance]:
        size, at, until = instance["size"], instance["at"], instance["until"]
        for less in smaller_sizes(size):
            for cut in dict.fromkeys([min(at, less - 1), max(1, less - (size - at))]):
                yield instance | {"size": less, "at": cut, "until": less}
        if instance["how"] != "other":
            yield instance | {"how": "other"}
        if until - at > 1 and instance["how"] != "none":
            yield instance | {"until": at + 1}
            yield instance | {"at": until - 1}
            yield instance | {"until": (at + until + 1) // 2}

    def words(self, instance: Instance, position: int) -> str:
        at, last = instance["at"], instance["until"] - 1
        if instance["how"] == "none":
            return f"the output at {position} is another without the positions from {at} on"
        who = f"position {at}" if at == last else f"the stretch from {at} to {last}"
        return f"{who}{VALUES[instance['how']]} changes the output at {position}"


class Independent(Along):
    def at_size(self, size: int, is_own: bool) -> Iterator[Instance]:
        items = [0, *places_in(size, MOST_PLACES // 4)] if is_own else [size - 1]
        ways = [(size // 2, "order"), *((item, "none") for item in items)]
        ways += [(0, "other"), (size - 1, "harsh"), (0, "harsher"), (size - 1, "zeros")][
            : 4 if is_own else 2
        ]
        for number, (item, how) in enumerate(ways):
            yield {"size": size, "item": item, "how": how, "draw": number}

    def forms(self, instance: Instance) -> Forms:
        size, item = instance["size"], instance["item"]
        if instance["how"] != "order":
            return self.kept_among_others(instance, item, item + 1, torch.arange(size) != item)

        def turned(path: str, tensor: torch.Tensor, dims: Dims) -> torch.Tensor:
            return tensor.roll([-item] * len(dims), dims)

        draw, rest = self.drawn(size, instance["draw"]), size - item
        turned_round = self.form(
            [self.axis.mapped(draw, turned)], Stretch(0, rest, size), Stretch(0, 0, rest)
        )
        return Forms(self.form([draw], Stretch(0, 0, item), Stretch(0, item, size)), turned_round)

    def simpler(self, instance: Instance) -> Iterator[Instance]:
        item, how = instance["item"], instance["how"]
        for less in smaller_sizes(instance["size"]):
            yield instance | {"size": less, "item": min(item, less - 1)}
        if how == "order":
            yield from (instance | {"how": "none", "item": one} for one in (item, 0))
        elif how in VALUES and how != "other":
            yield instance | {"how": "other"}

    def words(self, instance: Instance, position: int) -> str:
        item, how = instance["item"], instance["how"]
        if how == "order":
            return f"the outputs are others once item {item} comes first"
        if how == "none":
            return f"item {item} gives another output alone"
        return f"its neighbours{VALUES[how]} change the output of item {item}"
