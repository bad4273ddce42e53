"""A variant's own model, and how it gets the baseline's weights."""

from collections.abc import Callable

import torch

from ..core.devices import seed_all
from ..core.prepared import Prepared
from ..core.scope import FAILURES, Refusal, Table, evaluate, wanted
from ..core.settings import holding
from ..core.trees import named_state


def build_model(prepared: Prepared) -> None:
    make, shared = prepared.variant["model"], prepared.model
    before = named_state(shared) if "model" in wanted(make) else {}
    old_modules = (
        set(shared.modules()) if isinstance(shared, torch.nn.Module) else set()
    )
    seed_all(prepared.draw.seed + 3)
    torch.set_rng_state(prepared.draw.before_model)
    # Weights made in inference mode could never be given the baseline's values.
    grad = "enabled" if prepared.grad_mode() == "enabled" else "disabled"
    with holding(prepared.settings | {"widen": False}, grad, prepared.scope):
        # What is made from the shared model is each environment's own work.
        is_fresh = has_fresh_model(prepared.variant)
        model = prepared.build(make) if is_fresh else evaluate(make, prepared.scope)
    # A wrapper renames what it wraps; the tensors still answer to their first names.
    prepared.aliases = {tensor: name for name, tensor in before.items()}
    prepared.copier().settle(model, spare=frozenset(map(id, before.values())))
    training = prepared.settings["mode"] == "train"
    if isinstance(model, torch.nn.Module) and "model" not in wanted(make):
        model.train(training)
    elif isinstance(model, torch.nn.Module):
        for module in set(model.modules()) - old_modules:
            module.training = training
    prepared.model = prepared.scope["model"] = model


def has_fresh_model(variant: Table) -> bool:
    return "model" in variant and "model" not in wanted(variant["model"])


def pair_in_order(theirs: Table, ours: Table) -> Callable[[Table], Table]:
    """Parameters with parameters and buffers with buffers, as they were declared."""
    pairs: dict[str, str] = {}
    for is_parameter in (True, False):
        names = [
            [
                k
                for k, v in side.items()
                if v.numel() and isinstance(v, torch.nn.Parameter) == is_parameter
            ]
            for side in (theirs, ours)
        ]
        if is_parameter or len(names[0]) == len(names[1]):
            pairs |= zip(*names, strict=False)
    return lambda named: {pairs.get(k, f"baseline.{k}"): v for k, v in named.items()}


def rearrange(prepared: Prepared, named: Table) -> Table:
    with torch.no_grad():
        found = evaluate(
            prepared.variant["weights"], prepared.scope | {"baseline": named}
        )
    if not isinstance(found, dict):
        raise Refusal(f"weights must give a dict, not {type(found).__name__}")
    return found


def pair_by_expression(prepared: Prepared, theirs: Table) -> Callable[[Table], Table]:
    def probe(value: float, names: Table) -> Table:
        """What the expression makes of `value` in these tensors, and zeros in the rest."""
        filled = {
            k: torch.full_like(v, value * (k in names), device="cpu")
            for k, v in theirs.items()
        }
        return rearrange(prepared, filled)

    # Gradients go the same way, which is right only if no value is computed.
    floating = {
        name: value for name, value in theirs.items() if value.is_floating_point()
    }
    low, high = probe(-3, floating), probe(5, floating)
    for name in low:
        if not (
            (low[name] == high[name]) | (low[name] == -3) & (high[name] == 5)
        ).all():
            raise Refusal(f"weights may only rearrange values, but it computes {name}")

    def translate(named: Table) -> Table:
        without, reached = probe(0, named), probe(1, named)
        zeros = {k: torch.zeros_like(v, device="cpu") for k, v in theirs.items()}
        found = rearrange(prepared, zeros | named)
        return {
            k: v.cpu() for k, v in found.items() if (without[k] != reached[k]).any()
        }

    return translate


def share_weights(prepared: Prepared, baseline: Prepared) -> None:
    baseline.initial.restore()
    theirs, ours = baseline.state(), prepared.state()
    how = prepared.variant.get("weights")
    if how == "in_order":
        prepared.translate = pair_in_order(theirs, ours)
    elif callable(how):
        prepared.translate = pair_by_expression(prepared, theirs)
    values = (
        rearrange(prepared, theirs) if callable(how) else prepared.translate(theirs)
    )
    if callable(how) and (strangers := values.keys() - ours.keys()):
        raise Refusal(f"weights names {min(strangers)}, but the model has {list(ours)}")
    if "model" in prepared.variant and not has_fresh_model(prepared.variant):
        return
    for name, tensor in ours.items():
        value = values.get(name)
        if value is not None and value.shape == tensor.shape:
            tensor.detach().copy_(value)
        elif isinstance(tensor, torch.nn.Parameter) and tensor.numel():
            if prepared.features.get("must_share", "equivalence" in prepared.features):
                found = "none" if value is None else f"shape {tuple(value.shape)}"
                raise Refusal(
                    f"parameter {name} {tuple(tensor.shape)} needs a value, and the"
                    f" baseline gives {found}; set `weights` to in_order or an"
                    f" expression over these: {', '.join(list(theirs)[:12])}"
                )


def prepare_weights(
    prepared: Prepared, baseline: Callable[[], Prepared] | None
) -> None:
    if "model" in prepared.variant:
        build_model(prepared)
    if baseline is None:
        return
    try:
        source = baseline()
    except FAILURES:
        return  # Its own results say so, and nothing is compared with it.
    prepared.announce()
    if "weights" in prepared.variant or any(
        has_fresh_model(side.variant) for side in (prepared, source)
    ):
        share_weights(prepared, source)
