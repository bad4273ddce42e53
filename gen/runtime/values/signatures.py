"""An operator call that reached the dispatcher, by the names in its schema."""

from typing import Any

import torch
from torch.utils._pytree import tree_leaves


def operator_name(func: Any) -> str:
    return str(func._schema.name).removeprefix("aten::")


def named_arguments(func: Any, args: Any, kwargs: Any) -> dict[str, Any]:
    return dict(zip((a.name for a in func._schema.arguments), args, strict=False), **kwargs)


def with_defaults(func: Any, args: Any, kwargs: Any) -> dict[str, Any]:
    defaults = {argument.name: argument.default_value for argument in func._schema.arguments}
    return defaults | named_arguments(func, args, kwargs)


def tensors_among(value: object) -> list[torch.Tensor]:
    if isinstance(value, (list, tuple)):  # Many times quicker, for what an operator is given.
        return [tensor for item in value for tensor in tensors_among(item)]
    found = [value] if isinstance(value, (torch.Tensor, int, float)) else tree_leaves(value)
    return [leaf for leaf in found if isinstance(leaf, torch.Tensor)]


def written_by(func: Any, args: Any, kwargs: Any) -> list[torch.Tensor]:
    named = named_arguments(func, args, kwargs)
    written = [a.name for a in func._schema.arguments if a.alias_info and a.alias_info.is_write]
    if "batch_norm" in func.__name__ and named.get("training"):  # Its schema does not say so.
        written += ["running_mean", "running_var"]
    return tensors_among([named.get(name) for name in written])
