"""An operator call that reached the dispatcher, by the names in its schema."""

from typing import Any


def operator_name(func: Any) -> str:
    return str(func._schema.name).removeprefix("aten::")


def named_arguments(func: Any, args: Any, kwargs: Any) -> dict[str, Any]:
    return dict(zip((a.name for a in func._schema.arguments), args, strict=False), **kwargs)


def with_defaults(func: Any, args: Any, kwargs: Any) -> dict[str, Any]:
    defaults = {argument.name: argument.default_value for argument in func._schema.arguments}
    return defaults | named_arguments(func, args, kwargs)
