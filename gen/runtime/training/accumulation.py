"""A step whose batch is cut into pieces, each with its own forward and backward."""

import copy
import functools
import itertools
from dataclasses import dataclass
from typing import Any

import torch

from ..core.errors import Refusal, Skip
from ..core.prepared import Prepared
from ..core.scope import Scope, evaluate, wanted
from ..extras.axes import Axis, window_along
from ..values.trees import tensors_in
from .optimizers import OptimizerStep, OptimizerTrainer


@dataclass(kw_only=True)
class AccumulatingStep(OptimizerStep):
    accumulate: Scope  # One axis, and into how many pieces.

    def __call__(self, *args: object) -> Prepared:
        return AccumulatingTrainer(self, *args)


class AccumulatingTrainer(OptimizerTrainer):
    train: AccumulatingStep

    @functools.cached_property
    def axis(self) -> Axis:
        axis, own = Axis(next(iter(self.train.accumulate)), self.draw), self.variant.inputs
        axis.check_cuts([*self.variant.arguments(), *wanted(self.train.loss)])
        if own and own.needs() & axis.dims.keys():
            raise Refusal(
                f"accumulate cannot cut a variant's own inputs along {axis.name}; make them in `call`"
            )
        return axis

    def piece_of(self, scope: Scope, start: int, stop: int) -> Scope:
        """Of views, so that gradients reach the whole."""
        found, dims = dict(scope), self.axis.dims
        for name in scope.keys() & (self.draw.inputs.keys() | set(self.draw.changeable)):
            if (held := tensors_in(scope[name], name)).keys() & dims.keys():
                views = {
                    id(t): window_along(t, dims.get(k, ()), start, stop) for k, t in held.items()
                }
                found[name] = copy.deepcopy(scope[name], views)
        return found

    def bind_step(self) -> None:
        super().bind_step()
        name, size = self.axis.name, self.axis.size_in(self.share.dealt(self))
        count = evaluate(self.train.accumulate[name], self.scope)
        if type(count) is not int or count < 1:
            raise Refusal(f"accumulate takes a whole number of pieces from 1, not {count!r}")
        if count > size:
            raise Skip(f"{name}={size} cannot be cut in {count}")
        self.pieces = []
        for start, stop in itertools.pairwise(-(-size * k // count) for k in range(count + 1)):
            # The call works on its piece, while the loss may want the size of the whole.
            scope = self.piece_of(self.scope, start, stop)
            given = scope | self.piece_of(self.inputs.arguments, start, stop) | {name: stop - start}
            bound = self.backend.bind(
                self.variant.call, {k: given[k] for k in self.variant.arguments()}
            )
            self.pieces.append(self.loss_function(*bound, scope))
        self.loss = lambda: functools.reduce(torch.add, (piece() for piece in self.pieces))

    def loss_after_backward(self) -> Any:
        total = 0
        for piece in self.pieces:
            self.scaled_backward(loss := piece())
            total = total + loss.detach()
        if self.masters:
            self.masters.take_gradients()
        return total
