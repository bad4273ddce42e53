"""`padded`: what a mask leaves out changes nothing."""

import functools
from collections.abc import Iterator

import torch

from ...core.errors import Refusal
from ...extras.axes import Dims, tensors_of_draw, window_along
from .along import Along, places_in, smaller_sizes
from .instances import Form, Forms, Instance, OutputAxes, Stretch


class Padded(Along):
    against, needs_axis = "the padded call", False

    @functools.cached_property
    def mask_dim(self) -> int:
        name = self.options["mask"]
        if len(dims := self.axis.dims.get(name, ())) != 1:
            raise Refusal(
                f"the mask, {name}, must be a tensor that has the axis {self.axis.name} once"
            )
        return dims[0]

    @functools.cached_property
    def rows(self) -> dict[str, int]:
        """The dimension of the mask's rows in each tensor, if all have one."""
        mask = self.axis.first.inputs[self.options["mask"]]
        count, dims = mask.numel() // self.size, self.axis.dims | self.axes.dims
        tensors, found = tensors_of_draw(self.axis.first) | self.own_output, {}
        for path, own in dims.items() if mask.dim() == 2 else ():
            sizes = enumerate(tensors[path].shape)
            found[path] = next((d for d, size in sizes if size == count and d not in own), -1)
        return {} if -1 in found.values() or count < 2 else found

    def at_size(self, size: int, is_own: bool) -> Iterator[Instance]:
        amounts, number = places_in(size, 3), 0
        ways = [(amounts[-1], "other", False), (min(amounts), "zeros", False)]
        ways += [
            (amounts[0], "other", True),
            (amounts[-1], "harsh", True),
            (min(amounts), "harsher", False),
        ]
        for amount, how, is_uneven in ways if is_own else ways[::3]:
            for side in self.options.get("sides", ("left", "right")):
                given = {
                    "side": side,
                    "amount": amount,
                    "uneven": int(is_uneven and bool(self.rows)),
                }
                yield {"size": size, **given, "how": how, "draw": (number := number + 1)}

    def forms(self, instance: Instance) -> Forms:
        axis, size, name = self.axis, instance["size"], self.options["mask"]
        draw, dim, pad = (
            self.drawn(size, instance["draw"]),
            self.mask_dim,
            self.options.get("pad", 0),
        )
        mask, others = draw.inputs[name], self.others_for(draw, instance)
        rows = list(range(mask.shape[1 - dim])) if self.rows else [None]
        amounts = [instance["amount"] // (1 + k % 3 * instance["uneven"]) for k in range(len(rows))]
        starts = [amount if instance["side"] == "left" else 0 for amount in amounts]
        lengths = sorted({size - amount for amount in amounts})
        fillers = tensors_of_draw(others) | {name: torch.full_like(mask, pad)}

        def padded(path: str, tensor: torch.Tensor, dims: Dims) -> torch.Tensor:
            made = fillers[path].detach().clone()
            for row, start, amount in zip(rows, starts, amounts, strict=True):
                target, source = (
                    t if row is None else t.narrow(self.rows[path], row, 1) for t in (made, tensor)
                )
                real = window_along(source, dims, 0, size - amount)
                window_along(target, dims, start, start + size - amount).copy_(real)
            return made

        axes, real, there, here = OutputAxes(self.axes.dims, self.rows), [], [], []
        for row, start, amount in zip(rows, starts, amounts, strict=True):
            own = (mask if row is None else mask.narrow(1 - dim, row, 1)).movedim(dim, 0)
            is_real = (own[: size - amount] != pad).reshape(size - amount, -1).all(1)
            if is_real.any():
                real.append(is_real)
                there.append(Stretch(0, start, start + size - amount, row))
                here.append(Stretch(lengths.index(size - amount), 0, size - amount, row))
        if not real and not (mask != pad).any():
            raise Refusal(f"{name} marks nothing as real; make it ones, or set `pad`")
        calls = [axis.mapped(draw, padded)], [axis.cut(draw, 0, length) for length in lengths]
        arranged, plain = (
            Form(
                calls=[axis.followed(one, changed=name) for one in own],
                stretches=stretches,
                axes=axes,
                real=real,
            )
            for own, stretches in zip(calls, (there, here), strict=True)
        )
        is_harsh = instance["how"].startswith("harsh")
        return Forms(arranged, plain, harsh=axis.followed(others) if is_harsh else None)

    def simpler(self, instance: Instance) -> Iterator[Instance]:
        for less in smaller_sizes(instance["size"]):
            yield instance | {"size": less, "amount": min(instance["amount"], less - 1)}
        yield from (instance | {"amount": less} for less in smaller_sizes(instance["amount"], 1))
        yield from [instance | {"uneven": 0}] if instance["uneven"] else []
        yield from [instance | {"how": "zeros"}] if instance["how"] != "zeros" else []

    def words(self, instance: Instance, position: int) -> str:
        content = {"other": "", "zeros": ""}.get(instance["how"], " that holds large values")
        amount = f"up to {instance['amount']}" if instance["uneven"] else instance["amount"]
        return f"padding of {amount} on the {instance['side']}{content} changes the output"
