"""The operators check: each operator call, with its arguments by name."""

import json
import re
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from ..core.errors import Skip
from ..core.lineup import Lineup
from ..core.prepared import Work
from ..core.results import Result, Status
from ..core.scope import Scope
from ..script.report import counted
from ..script.result_file import strict_json
from ..values.signatures import operator_name, with_defaults
from .files import output_file
from .per_variant import VariantCheck


def describe_argument(value: object) -> object:
    if isinstance(value, torch.Tensor):
        is_strided = value.layout == torch.strided and not value.is_nested
        return {
            "shape": None if value.is_nested else list(value.shape),
            "dtype": str(value.dtype).removeprefix("torch."),
            "stride": list(value.stride()) if is_strided else None,
        }
    if isinstance(value, (list, tuple)):
        return [describe_argument(item) for item in value]
    if value is None or isinstance(value, (bool, int, float, str)):
        return value
    return str(value).removeprefix("torch.")


class OperatorLog(TorchDispatchMode):
    def __init__(self, pattern: str) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.pattern = re.compile(pattern)
        self.calls: dict[str, list[Scope]] = {}

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = operator_name(func)
        if self.pattern.search(name):
            named = with_defaults(func, args, kwargs or {})
            self.calls.setdefault(name, []).append(
                {k: describe_argument(v) for k, v in named.items()}
            )
        return func(*args, **kwargs or {})


@dataclass
class Operators(VariantCheck):
    name = "operators"
    match: str = ""

    def fill(self, lineup: Lineup, result: Result) -> None:
        prepared = lineup.prepared(result.variant)
        if prepared.backend.is_opaque:
            raise Skip(
                f"{prepared.backend.name} does not run operator by operator; see the graph check"
            )
        prepared.start(lineup.case.draw())
        pattern = self.match
        with prepared.entered():
            work = prepared.work("step") if prepared.trains else Work(prepared.call, prepared.args)
            args = work.arguments()
            with OperatorLog(pattern) as log:
                work.call(*args)
        result.metrics = {"calls": log.calls}
        with open(output_file(lineup, result, ".json"), "w", encoding="utf-8") as file:
            json.dump(strict_json(log.calls), file, indent=2)
        result.summary = counted(sum(map(len, log.calls.values())), "call")
        result.details = [f"{len(calls):6} x {name}" for name, calls in log.calls.items()]
        # With an assertion, finding nothing may be the very point.
        if not log.calls and not lineup.options(self, result.variant).asserts:
            result.mark(
                Status.INCONCLUSIVE,
                f"no operator matches {pattern!r}" if pattern else "no operator ran",
            )
