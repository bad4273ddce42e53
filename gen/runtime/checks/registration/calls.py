"""One call of a custom operator, which can be made again on copies, in other layouts too."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

from ...values.copying import Copier
from ...values.kinds import is_plain
from ...values.signatures import named_arguments, tensors_among, with_defaults
from ..stress.changes import LAYOUTS, is_suited
from ..stress.probes import WORDS

# Each has all the memory that a contiguous tensor has, for a kernel that ignores strides.
OPERAND_LAYOUTS = ("transposed", "permuted", "stepped", "padded")
MOST_OPERANDS_TOLD = 3


def has_kernel_at(op: Any, *keys: str) -> bool:
    return any(torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), key) for key in keys)


def is_composite_op(op: Any) -> bool:
    """Whether autograd and compilers go through it, to the operators that it calls."""
    return has_kernel_at(op, "CompositeImplicitAutograd")


def operand_form(value: object) -> object:
    if not isinstance(value, torch.Tensor):
        return value
    if not is_plain(value):
        return type(value), value.layout, value.dtype
    return value.shape, value.stride(), value.dtype, value.device


@dataclass
class CustomCall:
    op: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    autocasts: dict[str, torch.dtype]  # By the type of device. It reaches into a kernel.
    layout: str = ""  # How it departs from the call that the work made.

    @property
    def name(self) -> str:
        return str(self.op.name())

    def signature(self) -> str:
        named = with_defaults(self.op, self.args, self.kwargs)
        return repr((self.name, self.autocasts, tree_map(operand_form, named)))

    def operands(self) -> dict[str, list[torch.Tensor]]:
        named = named_arguments(self.op, self.args, self.kwargs)
        return {name: found for name, value in named.items() if (found := tensors_among(value))}

    def is_copyable(self) -> bool:
        """Subclasses and C++ objects have rules of their own for copies and fakes."""
        return not any(
            isinstance(leaf, (torch.Tensor, torch.ScriptObject))
            and type(leaf) not in (torch.Tensor, torch.nn.Parameter)
            for leaf in tree_leaves([self.args, self.kwargs])
        )

    def mapped(self, change: Callable[[torch.Tensor], torch.Tensor]) -> "CustomCall":
        args, kwargs = tree_map_only(torch.Tensor, change, (self.args, self.kwargs))
        return replace(self, args=args, kwargs=kwargs)

    def copied(self, with_gradients: bool = False) -> "CustomCall":
        copy = Copier().tensor
        return self.mapped(lambda t: copy(t).requires_grad_(with_gradients and t.requires_grad))

    def make(self) -> Any:
        with contextlib.ExitStack() as stack:
            for device, dtype in self.autocasts.items():
                stack.enter_context(torch.autocast(device, dtype))
            return self.op(*self.args, **self.kwargs)

    def laid_out(self, kind: str, names: list[str]) -> "CustomCall":
        chosen = {id(tensor) for name in names for tensor in self.operands()[name]}

        def change(tensor: torch.Tensor) -> torch.Tensor:
            is_free = id(tensor) in chosen and is_plain(tensor) and tensor.numel() > 1
            return LAYOUTS[kind](tensor.detach()) if is_free and is_suited(kind, tensor) else tensor

        return replace(self.mapped(change), layout=WORDS[kind].format(" and ".join(names)))

    def other_layouts(self) -> Iterator["CustomCall"]:
        """Of each argument alone, and of all. Indices stay: misread, they lead out of bounds."""
        operands, seen = self.operands(), {self.signature()}
        names = [k for k, own in operands.items() if own[0].is_floating_point()] or list(operands)
        for kind in OPERAND_LAYOUTS if names else ():
            for group in [*([name] for name in names), names]:
                if (other := self.laid_out(kind, group)).signature() not in seen:
                    seen.add(other.signature())
                    yield other

    def describe(self) -> str:
        shapes = [
            f"{name} {' '.join(str(list(t.shape)) for t in own[:MOST_OPERANDS_TOLD])}"
            for name, own in self.operands().items()
            if not own[0].is_nested
        ]
        more = ["..."] if shapes[MOST_OPERANDS_TOLD:] else []
        casts = ["under autocast"] if self.autocasts else []
        return ", ".join(filter(None, [*shapes[:MOST_OPERANDS_TOLD], *more, self.layout, *casts]))
