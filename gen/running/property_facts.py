"""What a repro of a broken property needs, from the worker that found it."""

import base64
import io

import torch

from ..runtime.checks.invariants.check import Invariants
from ..runtime.checks.invariants.instances import Form, read_instance, spell_index
from ..runtime.checks.invariants.resuming import STEPS_AFTER
from ..runtime.core.lineup import Lineup
from ..runtime.core.results import Record, Result, Status
from ..runtime.core.scope import Scope
from ..runtime.core.seeds import BATCH_STRIDE
from ..runtime.training.trainer import Trainer
from ..runtime.values.trees import ATOMS


def calls_of(lineup: Lineup, name: str, form: Form) -> list[Scope]:
    """The tensors and numbers that each call sees, as the variant got them."""
    prepared, found = lineup.prepared(name), []
    for draw in form.calls:
        prepared.start(draw)
        own = {
            k: v
            for k, v in prepared.scope.items()
            if k in draw.values | draw.inputs or k in prepared.inputs.added
        }
        found.append(
            {
                k: v.detach() if torch.is_tensor(v) else v
                for k, v in own.items()
                if torch.is_tensor(v) or type(v) in ATOMS
            }
        )
    return found


def gather_property_facts(lineup: Lineup, record: Record) -> Scope:
    check, name = lineup.scenario.find(Invariants), record["variant"]
    if not check or record["status"] == Status.PASS or "instance" not in record["metrics"]:
        return {}
    failure = Result(name, check.name, record["part"], metrics=record["metrics"])
    forms, prepared, compared = check.forms_of(lineup, failure), lineup.prepared(name), []
    draws = [lineup.case.draw()]
    if record["part"] == "resumed" and isinstance(prepared, Trainer):
        steps = read_instance([str(record["metrics"]["instance"])])["steps"] + STEPS_AFTER
        for step in range(1, steps):
            is_fresh = prepared.has_fresh_inputs
            draws.append(draws[0].reseeded(BATCH_STRIDE * step) if is_fresh else draws[0])
    both = [forms.arranged, forms.plain] if forms else [Form(calls=draws)]
    saved: Scope = {"calls": [calls_of(lineup, name, form) for form in both]}
    saved["weights"] = getattr(prepared.weights.model, "state_dict", dict)()
    for stretches in zip(*(form.stretches for form in both), strict=True):
        for path, dims in both[0].axes.dims.items():
            if dims or stretches[0].is_last:
                suffix = path.removeprefix("output")
                compared.append(
                    [
                        f"[{one.call}]{suffix}{spell_index(one.slices(path, both[0].axes))}"
                        for one in stretches
                    ]
                )
    torch.save(saved, file := io.BytesIO())
    return {
        "saved": base64.b64encode(file.getvalue()).decode(),
        "compared": compared,
        "seed": lineup.case.seed,
        "params": lineup.case.params,
        "settings": prepared.describe()
        | {"device": str(prepared.device), "dtype": str(prepared.conditions.dtype)},
        "is_module": isinstance(prepared.weights.model, torch.nn.Module),
    }
