"""Which optional fragments a spec needs."""

from collections.abc import Callable
from dataclasses import dataclass

from .backends import BACKENDS
from .model import Spec, Train


@dataclass(frozen=True)
class Feature:
    name: str  # The harness looks it up by this.
    fragment: str
    symbol: str
    is_needed: Callable[[Spec], object]
    modules: tuple[str, ...] = ()  # The packages that it imports when it runs.


def timing_has(*keys: str) -> Callable[[Spec], object]:
    return lambda spec: any(spec.checks.get("timing", {}).get(key) for key in keys)


def has_assertions(spec: Spec) -> bool:
    holders = [spec.checks, *(variant.checks for variant in spec.variants)]
    return any(
        options.get("assert") for checks in holders for options in checks.values()
    )


def trainings(spec: Spec) -> list[Train]:
    return [variant.train for variant in spec.variants if variant.train]


def check(kind: str, fragment: str) -> Feature:
    return Feature(kind, fragment, f"check_{kind}", lambda spec: kind in spec.checks)


def backend(name: str) -> Feature:
    def is_needed(spec: Spec) -> bool:
        return any(variant.backend == name for variant in spec.variants)

    return Feature(
        name,
        f"backends.{name}",
        f"{name.title()}Backend",
        is_needed,
        BACKENDS[name].packages,
    )


def variant_key(name: str, symbol: str, *keys: str) -> Feature:
    return Feature(
        name,
        f"extras.{name}",
        symbol,
        lambda spec: any(getattr(v, key) for v in spec.variants for key in keys),
    )


FEATURES = (
    check("equivalence", "equivalence.check"),
    check("timing", "timing.check"),
    check("throughput", "inspection.throughput"),
    check("memory", "inspection.memory"),
    check("profile", "inspection.profile"),
    check("operators", "inspection.operators"),
    check("graph", "inspection.graph"),
    check("loss_curve", "training.loss_curve"),
    Feature(
        "optimizers",
        "training.optimizers",
        "OptimizerTrainer",
        lambda spec: any(not t.style for t in trainings(spec)),
    ),
    Feature(
        "functional",
        "training.functional",
        "FunctionalTrainer",
        lambda spec: any(t.style for t in trainings(spec)),
    ),
    Feature(
        "compare_training",
        "training.divergence",
        "compare_training",
        lambda spec: trainings(spec) and "equivalence" in spec.checks,
    ),
    *map(backend, BACKENDS),
    Feature(
        "summary",
        "timing.summary",
        "SweepSummary",
        lambda spec: "timing" in spec.checks,
    ),
    Feature("cold_cache", "timing.cold_cache", "make_evictor", timing_has("cache")),
    Feature(
        "cuda_graph", "timing.cuda_graph", "capture_graph", timing_has("cuda_graph")
    ),
    Feature(
        "rates", "timing.rates", "add_rates", timing_has("flops", "bytes", "items")
    ),
    Feature("assert", "extras.assertions", "apply_assertions", has_assertions),
    variant_key("weights", "prepare_weights", "model", "weights"),
    variant_key("own_inputs", "add_own_inputs", "inputs"),
    variant_key("known_failures", "apply_known_failures", "known_failures"),
)


# Environments are compared for equivalence whether or not the spec has that check.
ACROSS = (
    Feature("leader", "across.leader", "lead_peers", lambda spec: True),
    Feature("peer", "across.service", "serve_peer", lambda spec: True),
    Feature("compare_training", "training.divergence", "compare_training", trainings),
)
FACTS = (Feature("facts", "extras.facts", "gather_facts", lambda spec: True),)


def features_of(spec: Spec, extra: tuple[Feature, ...] = ()) -> list[Feature]:
    return list({f.name: f for f in FEATURES + extra if f.is_needed(spec)}.values())
