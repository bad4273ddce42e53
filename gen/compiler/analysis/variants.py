"""Reading variants."""

from dataclasses import replace
from typing import Any

from ..errors import did_you_mean
from ..reading.document import KeyPath
from .checks import check_device, options_marked, parts_of_checks, read_checks, read_settings
from .code import read_code
from .expressions import MISSING, Reader, Scope
from .inputs import read_model
from .model import Expression, Options, Variant, parts_of
from .ranks import RANK_NAMES, read_ranks
from .training import any_trains, read_train


def read_own_inputs(
    reader: Reader, path: KeyPath, given: dict[str, Any], scope: Scope
) -> dict[str, Expression]:
    inputs = {}
    for name, value in given.items():
        if reader.check_name((*path, name)):
            if reader.declared.get(name, "inputs") != "inputs":
                message = f"`{name}` is already defined under `{reader.declared[name]}`"
                reader.document.report((*path, name), message, at_key=True)
            inputs[name] = reader.expression((*path, name), value, scope)
            scope = scope.plus(name)
    reader.check_order(path, inputs)
    return inputs


def read_known_failures(
    reader: Reader, path: KeyPath, given: list[Any], scope: Scope, parts: list[str]
) -> tuple[Options, ...]:
    entries = []
    for index, entry in enumerate(given):
        entry = dict(entry or {})
        if parts and entry.get("part", parts[0]) not in parts:
            help = did_you_mean(entry["part"], [part for part in parts if "/" not in part])
            reader.document.report(
                (*path, index, "part"), f"no check here has the part `{entry['part']}`", help
            )
        if "when" in entry:
            entry["when"] = reader.number((*path, index, "when"), entry["when"], scope)
        entries.append(entry)
    return tuple(entries)


def read_variant(
    reader: Reader,
    name: str,
    given: dict[str, Any],
    top: dict[str, Any],
    shared: Scope,
    checks: dict[str, Options],
) -> Variant:
    path = ("variants", name)

    def expression(key: str, scope: Scope) -> Expression | None:
        return reader.expression((*path, key), given[key], scope) if key in given else None

    def own_or_shared(key: str, scope: Scope) -> Expression | None:
        if key in top and key not in given:
            return reader.expression((key,), top[key], scope)
        return expression(key, scope)

    code = read_code(reader, path, given, shared.module)
    early = replace(shared, own=frozenset(name for piece in code for name in piece.defines))
    # Settings and the options of checks are also needed where there are no ranks.
    outer = early.plus("model") if "model" in given else early
    when_scope = early.without("model").plus(*reader.swept_settings)
    ranks = read_ranks(reader, path, given)
    early = early.plus(*(name for name in RANK_NAMES if ranks and not early.knows(name)))
    scope = early.plus("model") if "model" in given else early
    inputs = read_own_inputs(reader, (*path, "inputs"), given.get("inputs", {}), scope)
    late = scope.plus(*inputs)
    call, output = own_or_shared("call", late), own_or_shared("output", late.plus("output"))
    if call is None and "model" not in late.arguments and not reader.is_partial:
        where = path if "variants" in top else ()
        reader.document.report(
            where, "there is no work to run", "add `call` or `model`", at_key=True
        )
    weights = given.get("weights")
    if weights is not None and "model" not in late.arguments and not reader.is_partial:
        reader.document.report((*path, "weights"), "`weights` needs a `model`", at_key=True)
    if weights not in (None, "by_name", "in_order"):
        if (
            weights.replace("-", "_").replace(" ", "_").isidentifier()
            and not scope.knows(weights)
            and weights != "baseline"
        ):
            help = did_you_mean(weights, ["by_name", "in_order"])
            reader.document.report((*path, "weights"), f"`weights` cannot be `{weights}`", help)
        else:
            weights = expression("weights", scope.plus("baseline"))
    if "device" in given:
        check_device(reader, (*path, "device"), given["device"])
    for kind in given.get("checks", {}) if checks else ():
        if kind not in checks:
            help = f"add `{kind}:` under the top-level `checks`"
            reader.document.report(
                (*path, "checks", kind), f"the spec has no `{kind}` check", help, at_key=True
            )
    train = None
    if any_trains(top):
        train = read_train(reader, path, given.get("train") or {}, top.get("train", {}), late)
        if train.style and given.get("wrap") == "model":
            reader.document.report(
                (*path, "wrap"), "a functional step is wrapped whole", at_key=True
            )
    variant = Variant(
        name,
        code=code,
        model=read_model(reader, (*path, "model"), given.get("model"), early),
        inputs=inputs,
        call=call,
        has_own_call="call" in given,
        output=output,
        has_own_output="output" in given,
        train=train,
        weights=weights,
        device=given.get("device"),
        options=(
            expression("options", late)
            if isinstance(given.get("options"), str)
            else given.get("options")
        ),
        lossy=bool(given.get("lossy")),
        ranks=ranks,
        wrap=given.get("wrap"),
        settings=read_settings(reader, path, given, outer),
        checks=read_checks(reader, (*path, "checks"), given.get("checks", {}), outer),
        known_failures=read_known_failures(
            reader,
            (*path, "known_failures"),
            given.get("known_failures", []),
            when_scope,
            parts_of_checks(checks, train is not None),
        ),
    )

    check_used(reader, variant)
    return variant


def check_used(reader: Reader, variant: Variant) -> None:
    """What the call never sees would leave the variant the same as the baseline."""
    if variant.call is None or variant.call is MISSING or reader.is_partial:
        return
    users = parts_of([variant.call, variant.output, variant.settings, variant.train], Expression)
    used = {name for user in users for name in user.arguments}
    in_inputs = {name for user in variant.inputs.values() for name in user.arguments}
    unused: list[KeyPath] = [
        ("inputs", name)
        for name in variant.inputs
        if name not in used and (name in reader.declared or name not in in_inputs)
    ]
    unused += [("model",)] if variant.model and "model" not in used | in_inputs else []
    for path in unused:
        help = "use it in this variant's `call`, or remove it"
        reader.document.report(
            ("variants", variant.name, *path),
            f"the call does not use `{path[-1]}`",
            help,
            at_key=True,
        )


def check_baseline(reader: Reader, baseline: Variant, has_others: bool) -> None:
    """Refuse what could only be ignored."""
    path = ("variants", baseline.name)
    help = "the first variant is the baseline; move this to another"
    if baseline.weights:
        reader.document.report(
            (*path, "weights"), "the baseline has no one to take weights from", help, at_key=True
        )
    if baseline.lossy:
        reader.document.report((*path, "lossy"), "the baseline cannot be lossy", help, at_key=True)
    for kind, key, told in options_marked(baseline.checks, "x-needs-rival") if has_others else ():
        reader.document.report((*path, "checks", kind, key), told, help, at_key=True)


def on_backends(
    reader: Reader, variant: Variant, given: dict[str, Any], top: dict[str, Any]
) -> list[Variant]:
    if "variants" not in top:
        names = {variant.name: variant.name}
    elif "backend" in given or not top.get("backends"):
        names = {variant.name: given.get("backend", "eager")}
    else:
        names = {f"{variant.name}.{backend}": backend for backend in top["backends"]}
    spelled = reader.document.trail(("variants", variant.name))[-1].keys
    for key in (
        ("options", "wrap")
        if set(names.values()) == {"eager"} and spelled.keys() == given.keys()
        else ()
    ):
        if key in given:
            reader.document.report(
                ("variants", variant.name, key),
                f"eager takes no `{key}`",
                "name a `backend`",
                at_key=True,
            )
    return [
        (
            replace(variant, name=name, options=None, wrap=None)
            if backend == "eager"
            else replace(variant, name=name, backend=backend)
        )
        for name, backend in names.items()
    ]


def read_variants(
    reader: Reader, top: dict[str, Any], scope: Scope, checks: dict[str, Options]
) -> tuple[Variant, ...]:
    backends = [backend for backend in top.get("backends", []) if backend]
    given = top.get("variants") or dict.fromkeys(backends or ["eager"])
    variants = []
    for name, data in given.items():
        if not str(name).strip() or str(name).startswith(("-", "@")):
            help = "--variant could not select it; start it with a letter"
            reader.document.report(
                ("variants", name), f"`{name}` cannot name a variant", help, at_key=True
            )
        variant = read_variant(reader, str(name), data or {}, top, scope, checks)
        variants += on_backends(reader, variant, data or {}, top)
        if name == next(iter(given)):
            check_baseline(reader, variant, len(given) > 1 or len(variants) > 1)
    names = [variant.name for variant in variants]
    for name in {name for name in given if names.count(name) > 1}:
        reader.document.report(
            ("variants", name), f"`backends` makes a second `{name}`", at_key=True
        )
    return tuple(variants)
