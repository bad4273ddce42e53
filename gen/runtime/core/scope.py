"""The user's values by name, and the functions that ask for them."""

import inspect
from collections.abc import Callable
from typing import Any

Scope = dict[str, Any]
Formula = Callable[..., Any]  # It takes the names in scope that it needs.


def wanted(formula: Formula) -> tuple[str, ...]:
    return tuple(inspect.signature(formula).parameters)


def evaluate(value: object, scope: Scope) -> Any:
    """Data is itself; a function is called with the names that it asks for."""
    return value(*[scope[name] for name in wanted(value)]) if callable(value) else value
