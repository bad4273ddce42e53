"""From the calls that were seen to the parts of a spec."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from .calls import CallSeen, TensorSeen


def form_of(call: CallSeen) -> str:
    """Calls of one form differ in nothing that a sweep cannot hold."""
    kinds = {
        name: (seen["dtype"], "float" in seen["dtype"] or seen["fill"])
        for name, seen in call["tensors"].items()
    }
    return json.dumps([call["subject"], call["text"], kinds])


def in_yaml(value: object) -> str:
    """A module's path may look like a number."""
    is_numeric = isinstance(value, str) and value.replace(".", "").isdigit()
    return f"!!str {value}" if is_numeric else json.dumps(value)


@dataclass
class Row:
    """One case of the sweep."""

    values: dict[str, Any]
    calls: int = 0
    seconds: float = 0


@dataclass
class Draft:
    calls: list[CallSeen] = field(default_factory=list)

    @property
    def subject(self) -> str:
        return self.calls[0]["subject"]

    @property
    def seconds(self) -> float:
        return sum(call["seconds"] for call in self.calls)

    def seen(self, name: str) -> list[TensorSeen]:
        return [call["tensors"][name] for call in self.calls]

    def is_strided(self, name: str) -> bool:
        return not all(seen["is_dense"] for seen in self.seen(name))

    def is_indices(self, name: str) -> bool:
        return "int" in self.seen(name)[0]["dtype"]

    def values_of(self, call: CallSeen) -> Iterator[tuple[str, Any]]:
        for name, seen in call["tensors"].items():
            yield f"{name}_shape", seen["shape"]
            if self.is_strided(name):
                yield f"{name}_strides", seen["strides"]
            if self.is_indices(name):
                yield from zip((f"{name}_low", f"{name}_high"), seen["range"], strict=True)
        yield from call["values"].items()

    @cached_property
    def rows(self) -> list[Row]:
        """The costliest first. Of modules that take the same inputs, one stands for all."""
        rows: dict[str, Row] = {}
        for call in self.calls:
            values = dict(self.values_of(call))
            row = rows.setdefault(json.dumps(values | {"path": call["build"]}), Row(values))
            row.calls, row.seconds = row.calls + 1, row.seconds + call["whole_seconds"]
        return sorted(rows.values(), key=lambda row: -row.seconds)

    @cached_property
    def swept(self) -> dict[str, str]:
        """Each value that varies, and the first name that always has the same."""
        columns: dict[str, str] = {}
        found = {}
        for name in self.rows[0].values:
            column = [json.dumps(row.values[name]) for row in self.rows]
            if len(set(column)) > 1:
                found[name] = columns.setdefault(repr(column), name)
        return found

    def spelled(self, name: str) -> str:
        return self.swept.get(name) or repr(self.rows[0].values[name])

    def call(self) -> str:
        first = self.calls[0]
        names = {name: name for name in first["tensors"]}
        return first["text"].format_map(names | {k: self.spelled(k) for k in first["values"]})

    def input(self, name: str) -> str:
        """As YAML."""
        seen, shape = self.seen(name), self.spelled(f"{name}_shape")
        dtype, fill, ends = seen[0]["dtype"], seen[0]["fill"], ""
        if self.is_indices(name):
            ends = f"{self.spelled(f'{name}_low')}, {self.spelled(f'{name}_high')}"
        elif ranges := [one["range"] for one in seen if one["fill"] == "range"]:
            ends = f"{min(low for low, _ in ranges):.4g}, {max(high for _, high in ranges):.4g}"
        if fill == "ascending":
            made = f"ascending({shape}, {ends}).to(torch.{dtype})"
        elif not self.is_strided(name):
            options = [f"shape: {shape}", *([f"dtype: {dtype}"] if dtype != "float32" else [])]
            options += [f"range: [{ends}]"] if ends else []
            return shape if shape[0] == "[" and len(options) == 1 else f"{{{', '.join(options)}}}"
        elif fill == "bool":
            made = f"torch.rand({shape}) < 0.5"
        elif self.is_indices(name):
            made = f"torch.randint({ends}, {shape}, dtype=torch.{dtype})"
        else:
            made = f"torch.empty({shape}).uniform_({ends})" if ends else f"torch.randn({shape})"
            made += f".to(torch.{dtype})" if dtype != "float32" else ""
        return (
            f"laid_out({made}, {self.spelled(f'{name}_strides')})"
            if self.is_strided(name)
            else made
        )

    @cached_property
    def inputs(self) -> dict[str, str]:
        return {name: self.input(name) for name in self.calls[0]["tensors"]}

    def grid(self, row: Row) -> str:
        values = {name: row.values[name] for name in self.swept.values()} | {"calls": row.calls}
        return ", ".join(f"{name}: [{in_yaml(value)}]" for name, value in values.items())


def drafts_of(calls: list[CallSeen]) -> dict[str, list[Draft]]:
    """By operator or class, the costliest first."""
    forms: dict[str, Draft] = {}
    for call in calls:
        forms.setdefault(form_of(call), Draft()).calls.append(call)
    found: dict[str, list[Draft]] = {}
    for draft in sorted(forms.values(), key=lambda draft: -draft.seconds):
        found.setdefault(draft.subject, []).append(draft)
    return dict(sorted(found.items(), key=lambda item: -sum(d.seconds for d in item[1])))
